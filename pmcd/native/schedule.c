#include "schedule.h"

/* SplitMix64, which needs no care over its seed. Returns a number in [0, 1). */
static double uniform(uint64_t *state)
{
    uint64_t bits = *state += 0x9e3779b97f4a7c15u;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9u;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebu;
    return (double)((bits ^ (bits >> 31)) >> 11) * 0x1p-53;
}

struct pmc_slice pmc_schedule_next(struct pmc_share *shares, uint32_t count, uint64_t mean_ns,
                                   uint64_t *random)
{
    struct pmc_slice slice = {0, (uint64_t)((double)mean_ns * (0.5 + uniform(random))) + 1};
    double total = 0;
    for (uint32_t i = 0; i < count; i++)
        total += shares[i].weight;
    if (!(total > 0))
        return slice;
    for (uint32_t i = 0; i < count; i++) {
        shares[i].credit += shares[i].weight / total;
        if (shares[i].credit > shares[slice.turn].credit)
            slice.turn = i;
    }
    shares[slice.turn].credit -= 1;
    return slice;
}
