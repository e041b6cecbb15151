/* The replay driver's interface, which cffi reads too. */
#pragma once
#include <stdint.h>

/* Running totals, `rows` + 1 of each. A reference that the PMU lacks is NULL. */
struct trace {
    uint64_t rows, row_ns;
    const double *counts, *cycles, *instructions;
};

/* One measurement from a cold start. `place` is the event's place in the rotation. */
struct run {
    uint64_t seed, start_ns, slice_ns, window_ns;
    uint64_t tick_ns; /* cuts the slices and asks for a guess each time; 0 for never */
    uint32_t windows, groups, place;
};

struct window {
    double truth, value, half_width;
};

void replay_pmcd(const struct trace *, const struct run *, struct window *out);
void replay_kernel(const struct trace *, const struct run *, uint32_t events, uint32_t counters,
                   struct window *out);
