/* The layout of a table, as in pmcd/protocol/table.py. */
#pragma once
#include "chunk.h"

#define ABSENT UINT64_MAX
#define TOO_LARGE (ABSENT - 1) /* for a CPU's 64 bits; unlike ABSENT, it stays when more is added */

struct header {
    uint64_t end, elapsed, cycles, skipped, flags;
};
enum { IRREGULAR = 1, HAS_GAP = 2 };

struct sum {
    uint64_t value, value_high, raw, raw_high;
    double running, off, lost, unseen, spread;
};

static inline size_t row_size(const struct pmc_shape *shape)
{
    return sizeof(struct header) +
           shape->events * (sizeof(struct sum) + shape->cpus * sizeof(uint64_t));
}

static inline struct header *row_at(const struct pmc_shape *shape, const struct pmc_rows *rows,
                                    size_t index)
{
    return (void *)((char *)rows->tables + index * row_size(shape));
}

static inline struct sum *row_sums(struct header *row) { return (struct sum *)(row + 1); }

static inline uint64_t *row_cpus(const struct pmc_shape *shape, struct header *row, size_t event)
{
    return (uint64_t *)(row_sums(row) + shape->events) + event * shape->cpus;
}

static inline uint64_t add_to_cpu(uint64_t total, uint64_t value)
{
    return value < TOO_LARGE - total ? total + value : TOO_LARGE;
}

/* The time `back` before `end`, kept below the INT64_MAX that ends an open window. */
static inline int64_t time_before(uint64_t end, uint64_t back)
{
    return back > end ? 0 : end - back < INT64_MAX ? (int64_t)(end - back) : INT64_MAX - 1;
}

static inline struct pmc_mark row_mark(const struct header *row)
{
    int64_t middle = time_before(row->end, row->elapsed / 2);
    return (struct pmc_mark){time_before(row->end, row->elapsed), middle, middle};
}

union number {
    double real;
    uint64_t bits;
};

static inline uint64_t bits_of(double real) { return (union number){.real = real}.bits; }
static inline double real_of(uint64_t bits) { return (union number){.bits = bits}.real; }
