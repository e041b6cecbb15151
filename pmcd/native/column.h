/* Codes a matrix of 64-bit words, column by column and without loss. */
#pragma once
#include "chunk.h"

#pragma GCC visibility push(hidden)

struct matrix {
    uint64_t *words; /* a column's are adjacent; there is room for one column more, as scratch */
    size_t columns, rows;
    size_t period; /* columns this far apart are of one kind */
};

/* The most that a column's description takes, and that a word adds to either part of the code. */
enum { COLUMN_HEAD_BYTES = 40, COLUMN_WORD_BYTES = 8 };

/* `origin` is one more word to keep. */
void matrix_encode(const struct matrix *, uint64_t origin, bool thorough, struct pmc_code *);
bool matrix_decode(const struct pmc_code *, struct matrix *, uint64_t *origin);

#pragma GCC visibility pop
