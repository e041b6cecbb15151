/* Replays one event of a trace through the production scheduler and estimator, or through a
 * model of the kernel's rotation. Declarations that Python needs are in replay.h. */
#include "replay.h"

#include <math.h>

#include "estimate.h"
#include "schedule.h"

/* Counts are spread evenly within a row, and the trace repeats for ever. */
static double until(const struct trace *trace, const double *totals, uint64_t ns)
{
    uint64_t rows = ns / trace->row_ns, laps = rows / trace->rows, row = rows % trace->rows;
    double part = (double)(ns % trace->row_ns) / (double)trace->row_ns;
    return (double)laps * totals[trace->rows] + totals[row] +
           floor(part * (totals[row + 1] - totals[row]));
}

static double between(const struct trace *trace, const double *totals, uint64_t from, uint64_t to)
{
    return totals ? until(trace, totals, to) - until(trace, totals, from) : 0;
}

static uint64_t earlier(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

void replay_pmcd(const struct trace *trace, const struct run *run, struct window *out)
{
    struct pmc_share shares[run->groups];
    struct pmc_estimator estimator = {0};
    struct pmc_guess before = {0};
    struct pmc_slice slice = {0};
    uint64_t random = run->seed, now = run->start_ns, slice_end = now;

    for (uint32_t i = 0; i < run->groups; i++)
        shares[i] = (struct pmc_share){.weight = 1};
    for (uint32_t i = 0; i < run->windows; i++) {
        uint64_t end = now + run->window_ns;
        double truth = between(trace, trace->counts, now, end), raw = 0;
        while (now < end) {
            if (now == slice_end) {
                slice = pmc_schedule_next(shares, run->groups, run->slice_ns, &random);
                slice_end += slice.ns;
            }
            uint64_t to = earlier(slice_end, end);
            if (run->tick_ns)
                to = earlier(to, now - now % run->tick_ns + run->tick_ns);
            struct pmc_span span = {(double)(to - now), between(trace, trace->cycles, now, to),
                                    between(trace, trace->instructions, now, to)};
            if (slice.turn == run->place % run->groups) {
                double count = between(trace, trace->counts, now, to);
                pmc_estimator_observe(&estimator, (uint64_t)count, span);
                raw += count;
            } else {
                pmc_estimator_miss(&estimator, span);
            }
            if (run->tick_ns)
                pmc_estimator_guess(&estimator);
            now = to;
        }
        struct pmc_guess guess = pmc_estimator_guess(&estimator);
        out[i] = (struct window){truth, raw + (double)(guess.missed - before.missed),
                                 sqrt(guess.spread - before.spread)};
        before = guess;
    }
}

/* The kernel moves its list on by one event per slice, so an event runs for as many slices in a
 * row as there are counters. Each window is scaled by its own times, as `perf stat -I` does. */
void replay_kernel(const struct trace *trace, const struct run *run, uint32_t events,
                   uint32_t counters, struct window *out)
{
    uint64_t now = run->start_ns;

    for (uint32_t i = 0; i < run->windows; i++) {
        uint64_t end = now + run->window_ns;
        double truth = between(trace, trace->counts, now, end), raw = 0, running = 0;
        while (now < end) {
            uint64_t slice = (now - run->start_ns) / run->slice_ns;
            uint64_t to = earlier(run->start_ns + (slice + 1) * run->slice_ns, end);
            if ((slice + run->place) % events < counters) {
                raw += between(trace, trace->counts, now, to);
                running += (double)(to - now);
            }
            now = to;
        }
        out[i] = (struct window){truth, running ? raw * (double)run->window_ns / running : 0, 0};
    }
}
