/* Which counters an event may use, and whether some events can all have one, as in
 * arch/x86/events/core.c. */
#include "internal.h"

/* What Intel's driver programs for a generic event. Those of the caches need only be alike. */
static uint32_t code_of(const struct sim_attr *attr)
{
    static const uint32_t hardware[] = {0x3c, 0xc0, 0x4f2e, 0x412e, 0xc4, 0xc5, 0x13c, 0, 0, 0x300};
    uint32_t config = (uint32_t)attr->config;
    if (attr->type == PERF_TYPE_HARDWARE)
        return config < sizeof hardware / sizeof *hardware ? hardware[config] : 0;
    return attr->type == PERF_TYPE_HW_CACHE ? 0x81d0 : config;
}

uint64_t general_counters(const struct sim_pmu *pmu)
{
    return pmu->counters >= FIRST_FIXED ? UINT32_MAX : (UINT64_C(1) << pmu->counters) - 1;
}

uint64_t usable_counters(const struct sim_pmu *pmu, const struct sim_attr *attr)
{
    uint64_t general = general_counters(pmu);
    uint32_t code = code_of(attr);
    if (!pmu->fixed)
        return general;
    if (is_topdown(attr))
        return UINT64_C(1) << (FIRST_METRIC + (code >> 8 & 7));
    switch (code) {
    case 0xc0:
        return general | UINT64_C(1) << FIRST_FIXED;
    case 0x3c:
        return general | UINT64_C(2) << FIRST_FIXED;
    /* These codes stand for a fixed counter, and no other can count them. */
    case 0x100:
        return UINT64_C(1) << FIRST_FIXED;
    case 0x300:
        return UINT64_C(4) << FIRST_FIXED;
    case SLOTS:
        return UINT64_C(8) << FIRST_FIXED;
    }
    for (const struct sim_constraint *c = pmu->constraints; c->counters; c++)
        if ((code & c->mask) >= c->first && (code & c->mask) <= c->last)
            return general & c->counters;
    return general;
}

/* Fixed counters come first. An event that is in the way moves to another counter, if it can. */
static bool place(struct usage *usage, uint64_t usable, uint64_t *tried)
{
    uint64_t vacant = usable & ~usage->taken;
    for (uint64_t left = vacant ? vacant : usable & ~*tried; left; left &= ~*tried) {
        int counter = 63 - __builtin_clzll(left);
        *tried |= UINT64_C(1) << counter;
        if (vacant || place(usage, usage->holders[counter], tried)) {
            usage->taken |= UINT64_C(1) << counter;
            usage->holders[counter] = usable;
            return true;
        }
    }
    return false;
}

bool take_counter(struct usage *usage, uint64_t usable)
{
    return place(usage, usable, &(uint64_t){0});
}

uint32_t general_taken(const struct usage *usage)
{
    return (uint32_t)__builtin_popcount((uint32_t)usage->taken);
}
