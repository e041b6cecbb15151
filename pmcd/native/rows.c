/* Arithmetic on runs of tables. Adding two is what Table.then does in Python. */
#include <math.h>
#include <string.h>

#include "row.h"

#define JITTER_NS 200000 /* how far apart the CPUs' readings of one tick may be */
enum { DROPPED_BITS = 52 - 15 };

size_t pmc_rows_mark(const struct pmc_shape *shape, struct pmc_rows *rows)
{
    for (size_t i = 0; i < rows->count; i++) {
        rows->marks[i] = row_mark(row_at(shape, rows, i));
        if (i && rows->marks[i].first <= rows->marks[i - 1].last)
            return i;
    }
    return rows->count;
}

static double rounded(double real)
{
    uint64_t unit = UINT64_C(1) << DROPPED_BITS;
    double near = real_of((bits_of(real) + unit / 2) & -unit);
    return isnormal(real) && isnormal(near) ? near : real;
}

/* An exact row's `running` differs from its CPUs' elapsed time only by when each was read. */
static double plain_running(const struct pmc_shape *shape, struct header *row, size_t event)
{
    const struct sum *sum = &row_sums(row)[event];
    const uint64_t *cpus = row_cpus(shape, row, event);
    uint64_t present = 0, jitter = row->elapsed / 8 < JITTER_NS ? row->elapsed / 8 : JITTER_NS;
    for (size_t cpu = 0; cpu < shape->cpus; cpu++)
        present += cpus[cpu] != ABSENT;
    double whole = (double)present * (double)row->elapsed;
    bool exact = sum->off == 0 && sum->lost == 0;
    bool near = fabs(sum->running - whole) <= (double)(present * jitter);
    return exact && near ? whole : rounded(sum->running);
}

void pmc_rows_round(const struct pmc_shape *shape, struct pmc_rows *rows)
{
    for (size_t i = 0; i < rows->count; i++) {
        struct header *row = row_at(shape, rows, i);
        row->cycles = 0;
        for (size_t event = 0; event < shape->events; event++) {
            struct sum *sum = &row_sums(row)[event];
            sum->running = plain_running(shape, row, event);
            sum->off = rounded(sum->off);
            sum->lost = rounded(sum->lost);
            sum->unseen = rounded(sum->unseen);
            sum->spread = rounded(sum->spread);
        }
    }
}

/* When the step that holds `time` begins. Steps are at most 2^62 long. */
static int64_t step_of(const struct pmc_grid *grid, int64_t time)
{
    if (!grid->count)
        return 0;
    size_t low = 0, high = grid->count;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        *(grid->boundaries[middle] <= time ? &low : &high) = middle;
    }
    int64_t boundary = grid->boundaries[low];
    if (boundary <= time && high < grid->count)
        return boundary;
    int64_t into = (time % grid->step - boundary % grid->step) % grid->step;
    return (int64_t)((uint64_t)time - (uint64_t)(into < 0 ? into + grid->step : into));
}

static int64_t step_of_mark(const struct pmc_grid *grid, const struct pmc_mark *mark)
{
    uint64_t first = (uint64_t)mark->first, last = (uint64_t)mark->last;
    return step_of(grid, (int64_t)((first + last) / 2));
}

size_t pmc_rows_leading(const struct pmc_rows *rows, const struct pmc_grid *grid, bool whole)
{
    size_t i = 0;
    while (i < rows->count &&
           (step_of(grid, rows->marks[i].first) == step_of(grid, rows->marks[i].last)) == whole)
        i++;
    return i;
}

size_t pmc_rows_steps(const struct pmc_rows *rows, const struct pmc_grid *grid)
{
    size_t steps = 0;
    int64_t previous = 0;
    for (size_t i = 0; i < rows->count; i++) {
        int64_t step = step_of_mark(grid, &rows->marks[i]);
        steps += !i || step != previous;
        previous = step;
    }
    return steps;
}

static void add_cpus(uint64_t *totals, const uint64_t *values, size_t count, bool level)
{
    for (size_t cpu = 0; cpu < count; cpu++) {
        uint64_t value = values[cpu], total = totals[cpu];
        if (value == ABSENT)
            continue;
        if (level || total == ABSENT)
            totals[cpu] = value;
        else
            totals[cpu] = add_to_cpu(total, value);
    }
}

static void add_sum(struct sum *total, const struct sum *sum, bool level)
{
    if (!level) {
        bool carry = __builtin_add_overflow(total->value, sum->value, &total->value);
        total->value_high += sum->value_high + carry;
        carry = __builtin_add_overflow(total->raw, sum->raw, &total->raw);
        total->raw_high += sum->raw_high + carry;
    } else if (sum->running != 0)
        memcpy(total, sum, offsetof(struct sum, running));
    total->running += sum->running;
    total->off += sum->off;
    total->lost += sum->lost;
    total->unseen += sum->unseen;
    total->spread += sum->spread;
}

static void add_row(const struct pmc_shape *shape, struct header *total, struct header *row)
{
    total->end = row->end;
    total->elapsed += row->elapsed;
    total->cycles += row->cycles;
    total->skipped += row->skipped;
    for (size_t event = 0; event < shape->events; event++) {
        bool level = shape->levels[event];
        add_sum(&row_sums(total)[event], &row_sums(row)[event], level);
        add_cpus(row_cpus(shape, total, event), row_cpus(shape, row, event), shape->cpus, level);
    }
}

void pmc_rows_fold(const struct pmc_shape *shape, const struct pmc_rows *rows,
                   const struct pmc_grid *grid, int64_t *step, struct pmc_rows *sums)
{
    for (size_t i = 0; i < rows->count; i++) {
        const struct pmc_mark *mark = &rows->marks[i];
        int64_t own = step_of_mark(grid, mark);
        if (sums->count && own == *step) {
            struct pmc_mark *total = &sums->marks[sums->count - 1];
            total->start = mark->start < total->start ? mark->start : total->start;
            total->last = mark->last;
            add_row(shape, row_at(shape, sums, sums->count - 1), row_at(shape, rows, i));
        } else {
            sums->marks[sums->count] = *mark;
            memcpy(row_at(shape, sums, sums->count++), row_at(shape, rows, i), row_size(shape));
        }
        *step = own;
    }
}

void pmc_rows_finish(const struct pmc_shape *shape, struct pmc_rows *rows)
{
    for (size_t i = 0; i < rows->count; i++) {
        struct header *row = row_at(shape, rows, i);
        uint64_t *cpus = row_cpus(shape, row, 0), flags = 0;
        for (size_t place = 0; place < (size_t)shape->events * shape->cpus; place++)
            if (cpus[place] >= TOO_LARGE)
                cpus[place] = ABSENT, flags = IRREGULAR;
        for (size_t event = 0; event < shape->events; event++) {
            const struct sum *sum = &row_sums(row)[event];
            if (sum->off != 0 || sum->spread != 0 || sum->value != sum->raw || sum->value_high ||
                sum->raw_high)
                flags |= IRREGULAR;
            if (sum->lost != 0)
                flags |= IRREGULAR | HAS_GAP;
        }
        row->flags = flags;
    }
}

void pmc_rows_strip(const struct pmc_shape *shape, struct pmc_rows *rows)
{
    struct pmc_shape bare = {.events = shape->events};
    for (size_t i = 1; i < rows->count; i++)
        memmove(row_at(&bare, rows, i), row_at(shape, rows, i), row_size(&bare));
}
