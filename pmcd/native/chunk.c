/* Turns tables into columns in which all that is usual is zero, and back. */
#include <errno.h>
#include <stdlib.h>

#include "column.h"
#include "row.h"

/* The columns of the header come first. Then, for each event, its CPUs' and its sum's. */
enum { ELAPSED, JUMP, CYCLES, SKIPPED, FLAGS, START, FIRST, LAST, OF_HEADER };
enum { VALUE, VALUE_HIGH, MISSED, RAW_HIGH, TIMES, RUNNING, OFF, LOST, UNSEEN, SPREAD, OF_SUM };

static struct matrix matrix_of(const struct pmc_shape *shape, size_t rows)
{
    size_t period = (size_t)shape->cpus + OF_SUM;
    return (struct matrix){NULL, OF_HEADER + shape->events * period, rows, period};
}

static bool allocate(struct matrix *matrix)
{
    matrix->words = malloc((matrix->columns + 1) * matrix->rows * sizeof *matrix->words);
    return matrix->words;
}

size_t pmc_chunk_bound(const struct pmc_shape *shape, size_t count)
{
    return (matrix_of(shape, count).columns + 1) * (COLUMN_HEAD_BYTES + count * COLUMN_WORD_BYTES);
}

/* How many whole times `running` is `elapsed`, or 0. */
static uint64_t times_elapsed(double running, uint64_t elapsed)
{
    if (!elapsed || !(running >= 1 && running < 0x1p63))
        return 0;
    uint64_t times = (uint64_t)(running / (double)elapsed + 0.5);
    return bits_of((double)(times * elapsed)) == bits_of(running) ? times : 0;
}

static void split_headers(const struct pmc_shape *shape, const struct pmc_rows *rows,
                          uint64_t previous_end, uint64_t *word)
{
    size_t n = rows->count;
    for (size_t i = 0; i < n; i++, word++) {
        const struct header *row = row_at(shape, rows, i);
        struct pmc_mark usual = row_mark(row), mark = rows->marks[i];
        word[ELAPSED * n] = row->elapsed;
        word[JUMP * n] = row->end - row->elapsed - previous_end;
        word[CYCLES * n] = row->cycles;
        word[SKIPPED * n] = row->skipped;
        word[FLAGS * n] = row->flags;
        word[START * n] = (uint64_t)mark.start - (uint64_t)usual.start;
        word[FIRST * n] = (uint64_t)mark.first - (uint64_t)usual.first;
        word[LAST * n] = (uint64_t)mark.last - (uint64_t)usual.last;
        previous_end = row->end;
    }
}

static void join_headers(const struct pmc_shape *shape, const uint64_t *word, uint64_t end,
                         struct pmc_rows *rows)
{
    size_t n = rows->count;
    for (size_t i = 0; i < n; i++, word++) {
        struct header *row = row_at(shape, rows, i);
        end += word[JUMP * n] + word[ELAPSED * n];
        *row = (struct header){end, word[ELAPSED * n], word[CYCLES * n], word[SKIPPED * n],
                               word[FLAGS * n]};
        struct pmc_mark usual = row_mark(row);
        rows->marks[i] = (struct pmc_mark){(int64_t)((uint64_t)usual.start + word[START * n]),
                                           (int64_t)((uint64_t)usual.first + word[FIRST * n]),
                                           (int64_t)((uint64_t)usual.last + word[LAST * n])};
    }
}

static void split_event(const struct pmc_shape *shape, const struct pmc_rows *rows, size_t event,
                        uint64_t *columns)
{
    size_t n = rows->count;
    for (size_t i = 0; i < n; i++) {
        struct header *row = row_at(shape, rows, i);
        const struct sum *sum = &row_sums(row)[event];
        const uint64_t *cpus = row_cpus(shape, row, event);
        uint64_t *word = columns + i, total = 0, times = times_elapsed(sum->running, row->elapsed);
        for (size_t cpu = 0; cpu < shape->cpus; cpu++, word += n) {
            *word = cpus[cpu];
            total += *word + (*word == ABSENT);
        }
        word[VALUE * n] = sum->value - total;
        word[VALUE_HIGH * n] = sum->value_high;
        word[MISSED * n] = sum->value - sum->raw;
        word[RAW_HIGH * n] = sum->raw_high;
        word[TIMES * n] = times;
        word[RUNNING * n] = times ? 0 : bits_of(sum->running);
        word[OFF * n] = bits_of(sum->off);
        word[LOST * n] = bits_of(sum->lost);
        word[UNSEEN * n] = bits_of(sum->unseen);
        word[SPREAD * n] = bits_of(sum->spread);
    }
}

static void join_event(const struct pmc_shape *shape, const uint64_t *columns, size_t event,
                       struct pmc_rows *rows)
{
    size_t n = rows->count;
    for (size_t i = 0; i < n; i++) {
        struct header *row = row_at(shape, rows, i);
        uint64_t *cpus = row_cpus(shape, row, event), total = 0;
        const uint64_t *word = columns + i;
        for (size_t cpu = 0; cpu < shape->cpus; cpu++, word += n) {
            cpus[cpu] = *word;
            total += cpus[cpu] + (cpus[cpu] == ABSENT);
        }
        uint64_t value = total + word[VALUE * n], times = word[TIMES * n];
        row_sums(row)[event] = (struct sum){
            .value = value,
            .value_high = word[VALUE_HIGH * n],
            .raw = value - word[MISSED * n],
            .raw_high = word[RAW_HIGH * n],
            .running = times ? (double)(times * row->elapsed) : real_of(word[RUNNING * n]),
            .off = real_of(word[OFF * n]),
            .lost = real_of(word[LOST * n]),
            .unseen = real_of(word[UNSEEN * n]),
            .spread = real_of(word[SPREAD * n]),
        };
    }
}

static uint64_t *event_columns(const struct matrix *matrix, size_t event)
{
    return matrix->words + (OF_HEADER + event * matrix->period) * matrix->rows;
}

int pmc_chunk_encode(const struct pmc_shape *shape, const struct pmc_rows *rows, bool thorough,
                     struct pmc_code *code)
{
    struct matrix matrix = matrix_of(shape, rows->count);
    if (!rows->count)
        return -EINVAL;
    if (!allocate(&matrix))
        return -ENOMEM;
    const struct header *first = rows->tables;
    uint64_t origin = first->end - first->elapsed;
    split_headers(shape, rows, origin, matrix.words);
    for (size_t event = 0; event < shape->events; event++)
        split_event(shape, rows, event, event_columns(&matrix, event));
    matrix_encode(&matrix, origin, thorough, code);
    free(matrix.words);
    return 0;
}

int pmc_chunk_decode(const struct pmc_shape *shape, const struct pmc_code *code,
                     struct pmc_rows *rows)
{
    struct matrix matrix = matrix_of(shape, rows->count);
    uint64_t origin;
    if (!rows->count)
        return -EINVAL;
    if (!allocate(&matrix))
        return -ENOMEM;
    bool valid = matrix_decode(code, &matrix, &origin);
    if (valid) {
        join_headers(shape, matrix.words, origin, rows);
        for (size_t event = 0; event < shape->events; event++)
            join_event(shape, event_columns(&matrix, event), event, rows);
    }
    free(matrix.words);
    return valid ? 0 : -EINVAL;
}
