/* Which groups are on the counters, and what they count there, as in kernel/events/core.c. */
#include "internal.h"

#define SATURATED ((UINT64_C(1) << 48) - 1)

/* Takes the group's counters, all or none. */
bool group_fits(struct sim_world *w, int leader, struct usage *usage)
{
    const struct sim_pmu *pmu = &w->pmus[group_pmu(w, leader)];
    if (pmu == w->pmus || pmu->counters >= FIRST_FIXED)
        return true;
    struct usage after = *usage;
    EACH_MEMBER(w, event, leader)
        if (event->pmu && !take_counter(&after, usable_counters(pmu, &event->attr)))
            return false;
    *usage = after;
    return true;
}

void event_add(struct sim_world *w, struct sim_event *event, uint64_t count)
{
    event->value += count;
    if (w->pmus[event->pmu].saturates && event->value > SATURATED)
        event->value = SATURATED;
}

/* Whether it is of a cgroup that is not running on its CPU. */
static bool waits_for_cgroup(struct sim_world *w, const struct sim_event *leader)
{
    return leader->attr.cgroup && leader->attr.cgroup != w->contexts[leader->context].cgroup;
}

int group_pmu(struct sim_world *w, int leader)
{
    EACH_MEMBER(w, event, leader)
        if (event->pmu)
            return event->pmu;
    return 0;
}

void group_switch(struct sim_world *w, int leader, bool on)
{
    struct sim_event *event = &w->events[leader];
    if (event->on == on)
        return;
    int *link = &w->contexts[event->context].first;
    while (*link && w->events[*link].rank < event->rank)
        link = &w->events[*link].next;
    if (on)
        event->next = *link;
    *link = on ? leader : event->next;
    event->on = on;
    event->active = false;
}

void group_dissolve(struct sim_world *w, int leader)
{
    group_switch(w, leader, false);
    for (int fd = leader, next; fd; fd = next) {
        next = w->events[fd].sibling;
        w->events[fd].leader = fd;
        w->events[fd].sibling = 0;
    }
}

/* Returns whether a flexible group was left out. It keeps out those of its PMU behind it too. */
static bool admit(struct sim_world *w, int context, bool pinned, int core, struct usage *usage)
{
    uint32_t full = 0;
    for (int fd = w->contexts[context].first, next; fd; fd = next) {
        struct sim_event *leader = &w->events[fd];
        next = leader->next;
        if (leader->attr.pinned != pinned)
            continue;
        int pmu = group_pmu(w, fd);
        leader->active = false;
        bool elsewhere = pmu && !w->pmus[pmu].of_package && pmu != core;
        if (leader->unplugged || elsewhere || waits_for_cgroup(w, leader))
            continue;
        leader->active = !(full & 1u << pmu) && group_fits(w, fd, &usage[pmu]);
        if (!leader->active && pinned) {
            group_switch(w, fd, false);
            leader->in_error = true;
        } else if (!leader->active) {
            full |= 1u << pmu;
        }
    }
    return full;
}

void sim_schedule(struct sim_world *w, int cpu)
{
    struct sim_context *host = &w->contexts[cpu];
    const struct sim_pmu *pmu = &w->pmus[host->core];
    struct usage usage[SIM_PMUS], *core = &usage[host->core];
    for (int i = 0; i < SIM_PMUS; i++)
        usage[i].taken = 0;
    if (host->watchdog)
        take_counter(core, usable_counters(pmu, &(struct sim_attr){.type = PERF_TYPE_HARDWARE}));
    for (uint32_t i = 0; i < host->held; i++)
        take_counter(core, general_counters(pmu));
    uint32_t taken = general_taken(core);
    int task = host->partner;
    admit(w, cpu, true, host->core, usage);
    if (task >= 0)
        admit(w, task, true, host->core, usage);
    host->contended = admit(w, cpu, false, host->core, usage);
    if (task >= 0)
        w->contexts[task].contended = admit(w, task, false, host->core, usage);
    if (general_taken(core) - taken > host->peak)
        host->peak = general_taken(core) - taken;
}

/* The first flexible group that is running, or else the first, goes to the back. */
static void rotate(struct sim_world *w, int context)
{
    int chosen = 0;
    for (int fd = w->contexts[context].first; fd; fd = w->events[fd].next)
        if (!w->events[fd].attr.pinned && group_pmu(w, fd) && !waits_for_cgroup(w, &w->events[fd]))
            if (!chosen || (w->events[fd].active && !w->events[chosen].active))
                chosen = fd;
    if (!chosen || !w->contexts[context].contended)
        return;
    group_switch(w, chosen, false);
    w->events[chosen].rank = ++w->serial;
    group_switch(w, chosen, true);
}

static void count(struct sim_world *w, int context, uint64_t ns, uint64_t work)
{
    w->contexts[context].work += work;
    for (int fd = w->contexts[context].first; fd; fd = w->events[fd].next) {
        const struct sim_event *leader = &w->events[fd];
        if (waits_for_cgroup(w, leader) && leader->attr.cgroup != w->stale_cgroup)
            continue;
        EACH_MEMBER(w, event, fd) {
            event->enabled += ns;
            if (!leader->active || event->unnoticed)
                continue;
            event->running += ns;
            uint64_t factor = event->pmu && !w->pmus[event->pmu].of_package ? w->core_factor : 1;
            if (!leader->throttled)
                event_add(w, event, is_cpu_clock(event) ? ns : event->rate * work * factor);
        }
    }
}

static void advance(struct sim_world *w, int cpu, uint64_t now)
{
    struct sim_context *host = &w->contexts[cpu];
    int task = host->partner;
    uint64_t speed = cpu == SIM_OWN_CPU ? 1 : host->online * w->speed;
    while (host->now < now) {
        if (host->rotate_at <= host->now)
            host->rotate_at = host->now - host->now % w->rotation_ns + w->rotation_ns;
        bool contended = host->contended || (task >= 0 && w->contexts[task].contended);
        uint64_t until = contended && host->rotate_at < now ? host->rotate_at : now;
        uint64_t work = (until / 1000 - host->now / 1000) * speed;
        count(w, cpu, until - host->now, work);
        if (task >= 0)
            count(w, task, until - host->now, work);
        host->now = until;
        if (contended && until == host->rotate_at) {
            rotate(w, cpu);
            if (task >= 0)
                rotate(w, task);
            sim_schedule(w, cpu);
        }
    }
}

static int host_of(struct sim_world *w, int context)
{
    return context < SIM_TASK ? context : w->contexts[context].partner;
}

void context_advance(struct sim_world *w, int context)
{
    if (host_of(w, context) >= 0)
        advance(w, host_of(w, context), now_ns());
}

void context_schedule(struct sim_world *w, int context)
{
    if (host_of(w, context) >= 0)
        sim_schedule(w, host_of(w, context));
}

void sim_advance_all(struct sim_world *w)
{
    uint64_t now = now_ns();
    for (int cpu = 0; cpu < SIM_TASK; cpu++)
        advance(w, cpu, now);
}
