/* Estimates what one event counted on one CPU or task while it was off the PMU. */
#pragma once
#include <stdint.h>

/* A stretch of time, with the always-on references over it: 0 where the PMU has none. */
struct pmc_span {
    double ns, cycles, instructions;
};

/* Both fields only grow, so that differences and sums over CPUs mean something. */
struct pmc_guess {
    uint64_t missed; /* the count to add to the raw one */
    double spread;   /* the square of the half width of its 95% interval */
};

/* All zeros is a new estimator. */
struct pmc_estimator {
    struct pmc_guess shown;
    double count, ns, pending_ns;
};

/* Spans arrive in order, and a slice may arrive in any number of pieces. */
void pmc_estimator_observe(struct pmc_estimator *, uint64_t count, struct pmc_span);
void pmc_estimator_miss(struct pmc_estimator *, struct pmc_span);

/* The guess up to now. Asking often changes no later guess, except that none falls. */
struct pmc_guess pmc_estimator_guess(struct pmc_estimator *);
