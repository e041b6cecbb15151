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

/* What the event counted over a span on the PMU. */
struct pmc_sample {
    double count;
    struct pmc_span span;
};

/* Normal equations of count on time (t), cycles (c) and instructions (i); y is the count. */
struct pmc_moments {
    double tt, tc, ti, cc, ci, ii, ty, cy, iy;
};

/* All zeros is a new estimator. The fields are estimate.c's own. */
struct pmc_estimator {
    struct pmc_guess shown;   /* the last answer, which the next may not fall below */
    struct pmc_guess settled; /* of all holes but the open one */
    double fraction;          /* of a count, left over from settled.missed */
    double lead;              /* by which early guesses overshot settled.missed */
    double spread_floor;      /* the least spread to show for the settled holes */

    struct pmc_sample before, after; /* the slices around the open hole */
    struct pmc_span hole;
    struct pmc_moments history; /* of the slices that preceded `before` */

    float level;  /* count per ns over the last few slices */
    float holes;  /* how many `noise` has learnt from */
    double noise; /* variance of the count, per ns, that the fit leaves unexplained */

    double debt, debt_variance; /* how far the fills lag behind unbiased ones */
    double peak;                /* the largest recent fill */
};

/* Spans arrive in order, and a slice may arrive in any number of pieces. Where only the running
 * time of an interval is known, it is best given between two halves of the rest. */
void pmc_estimator_observe(struct pmc_estimator *, uint64_t count, struct pmc_span);
void pmc_estimator_miss(struct pmc_estimator *, struct pmc_span);

/* The guess up to now. Asking often changes no later guess, except that none falls.
 *
 * The slice after a hole revises it, so a guess can grow during time on the PMU: for 50 ms or
 * twice the hole's length, and 1 s at most. An interval is exact if it has no miss and the guess
 * is the same at both ends. */
struct pmc_guess pmc_estimator_guess(struct pmc_estimator *);
