/* Chooses which group has the next slice, and for how long. */
#pragma once
#include <stdint.h>

struct pmc_share {
    double weight; /* of time, relative to the other groups' */
    double credit; /* the scheduler's own; starts at 0 */
};

struct pmc_slice {
    uint32_t turn; /* index into the shares */
    uint64_t ns;
};

/* `random` is the generator's state, and any value seeds it. Slices last `mean_ns` on average,
 * and at most 35% more. A group of weight 0 gets no turn, unless all are so: then the first
 * gets every turn. */
struct pmc_slice pmc_schedule_next(struct pmc_share *shares, uint32_t count, uint64_t mean_ns,
                                   uint64_t *random);
