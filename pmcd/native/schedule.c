#include "schedule.h"

/* Slices are this much shorter or longer than the mean, at most. Less lets periodic work
 * resonate for longer; more leaves uneven holes, which are harder to fill. */
#define JITTER 0.35

/* SplitMix64, which needs no care over its seed. */
#define RANDOM_STEP 0x9e3779b97f4a7c15u

/* The number in [-1, 1) that belongs to a state of the generator. */
static double draw(uint64_t bits)
{
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9u;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebu;
    return (double)((bits ^ (bits >> 31)) >> 11) * 0x1p-52 - 1;
}

struct pmc_slice pmc_schedule_next(struct pmc_share *shares, uint32_t count, uint64_t mean_ns,
                                   uint64_t *random)
{
    double total = 0;
    uint32_t heaviest = 0;
    for (uint32_t i = 0; i < count; i++) {
        if (!(shares[i].weight > 0))
            continue;
        if (total == 0 || shares[i].weight > shares[heaviest].weight)
            heaviest = i;
        total += shares[i].weight;
    }

    /* Smooth weighted round robin: all earn their share of a turn, and the richest spends one.
     * Turns are charged, not time, so that equal weights keep their order and even spacing. */
    uint32_t turn = heaviest;
    if (total > 0) {
        double per_weight = 1 / total, most = -1e300;
        for (uint32_t i = 0; i < count; i++) {
            if (!(shares[i].weight > 0))
                continue;
            shares[i].credit += shares[i].weight * per_weight;
            if (shares[i].credit > most) {
                most = shares[i].credit;
                turn = i;
            }
        }
        shares[turn].credit -= 1;
    }

    /* One length serves a whole round, which starts with the heaviest group. Lengths drawn
     * one by one would average out over the round, and leave its period nearly fixed. */
    if (turn == heaviest)
        *random += RANDOM_STEP;
    uint64_t ns = (uint64_t)((double)mean_ns * (1 + JITTER * draw(*random)));
    return (struct pmc_slice){turn, ns ? ns : 1};
}
