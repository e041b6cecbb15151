/* Runs of tables as the store handles them: coded, decoded and summed. docs/storage.md has the
 * format. Nothing here keeps state, and times are Unix nanoseconds.
 */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct pmc_shape {
    uint32_t events, cpus;
    const uint8_t *levels; /* for each event, whether its values are not added up */
};

/* What a table stands for: when its first row began, and the midpoints of its first and last. */
struct pmc_mark {
    int64_t start, first, last;
};

struct pmc_rows {
    void *tables;
    struct pmc_mark *marks;
    size_t count;
};

/* Tokens are worth compressing further, and bits are not. */
struct pmc_code {
    uint8_t *tokens, *bits;
    size_t token_bytes, bit_bytes;
};

/* Steps begin at each of the rising `boundaries`, and every `step` before and after them.
 * Without any boundary, all time is one step. */
struct pmc_grid {
    int64_t step;
    const int64_t *boundaries;
    size_t count;
};

/* Room enough for either part of the code of `count` rows. */
size_t pmc_chunk_bound(const struct pmc_shape *, size_t count);
/* Loses nothing. Only a `thorough` call looks far for columns that predict one another.
 * Returns 0, -ENOMEM, or -EINVAL for no rows. */
int pmc_chunk_encode(const struct pmc_shape *, const struct pmc_rows *, bool thorough,
                     struct pmc_code *);
/* Safe on any bytes. Returns 0, -ENOMEM, or -EINVAL if they are not the code of `count` rows. */
int pmc_chunk_decode(const struct pmc_shape *, const struct pmc_code *, struct pmc_rows *);

/* Marks rows as they were recorded. Returns how many come before time first fails to advance. */
size_t pmc_rows_mark(const struct pmc_shape *, struct pmc_rows *);
/* Drops the digits that no reader sees. */
void pmc_rows_round(const struct pmc_shape *, struct pmc_rows *);
/* How many leading rows lie within one step each, if `whole`, or else span several each. */
size_t pmc_rows_leading(const struct pmc_rows *, const struct pmc_grid *, bool whole);
/* Adds rows to `sums`, which gains a row for each new step and has room for it. `step` names the
 * step of its last row between calls. A CPU's value that outgrows 64 bits sticks at the top. */
void pmc_rows_fold(const struct pmc_shape *, const struct pmc_rows *, const struct pmc_grid *,
                   int64_t *step, struct pmc_rows *sums);
/* The number of rows that folding these alone would give. */
size_t pmc_rows_steps(const struct pmc_rows *, const struct pmc_grid *);
/* Readies sums for a reader: a value stuck at the top becomes absent, and the flags are set. */
void pmc_rows_finish(const struct pmc_shape *, struct pmc_rows *);
/* Closes the tables up, without their CPUs. */
void pmc_rows_strip(const struct pmc_shape *, struct pmc_rows *);
