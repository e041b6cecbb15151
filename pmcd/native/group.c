/* Reads groups, and turns each reading into deltas. A group that fails counts nothing more: its
 * cells are lost until Python replaces or retries it. */
#include "internal.h"

#include <sys/eventfd.h>

enum { READING_WORDS = 2048 }; /* the kernel caps a group's reading at 16 KiB */
enum { READ_TRIES = 200 };
#define CALM (5 * SECOND)
#define STALL (20 * MILLISECOND) /* longer than a step of the coarsest scheduler clock */
/* Before Linux commit 2492e5aba2be, AMD's memory controllers stop here instead of wrapping. */
#define SATURATED ((UINT64_C(1) << 48) - 1)

struct pmc_group *pmc_group_create(struct pmc_lane *lane, const int *leaders, uint32_t count,
                                   struct pmc_group_traits traits, const struct pmc_attr *target)
{
    struct pmc_group *group = malloc(sizeof *group);
    int *copy = calloc(count, sizeof *copy);
    if (!group || !copy) {
        free(group);
        free(copy);
        return NULL;
    }
    *group = (struct pmc_group){.lane = lane, .copies = count, .traits = traits,
                                .leaders = memcpy(copy, leaders, count * sizeof *copy),
                                .retargets = target != NULL, .stamp = now_ns(),
                                .last_lag = INT64_MIN};
    if (target)
        group->target = *target;
    worker_lock(lane->worker);
    LIST_INSERT_HEAD(&lane->worker->groups, group, in_worker);
    worker_unlock(lane->worker);
    return group;
}

void pmc_group_destroy(struct pmc_group *group)
{
    pmc_group_set_ring(group, 0, 0);
    pmc_group_run(group, false);
    worker_lock(group->lane->worker);
    LIST_REMOVE(group, in_worker);
    worker_unlock(group->lane->worker);
    free(group->members);
    free(group->leaders);
    free(group);
}

void group_fail(struct pmc_group *group, int fault)
{
    if (group->fault)
        return;
    group->fault = fault;
    if (fault == ENODEV)
        group->lane->unplugged_at = now_ns();
    ring_rest(group);
    for (uint32_t i = 0; i < group->size; i++) {
        struct pmc_cell *cell = group->members[i].cell;
        if (cell->group == group)
            cell->group = NULL;
        cell->idle = PMC_LOST;
        group->lane->outages += cell == group->lane->clock;
    }
    eventfd_write(group->lane->worker->alarm, 1);
}

static int read_copy(int fd, struct pmc_reading *reading)
{
    for (int tries = 1;; tries++) {
        long size = pmc_kernel.read(fd, reading, READING_WORDS * sizeof(uint64_t));
        if (size >= (long)sizeof *reading)
            return (uint64_t)size == sizeof *reading + reading->count * sizeof *reading->values
                       ? 0 : EBADMSG;
        if (size >= 0)
            return ENODATA; /* pinned, and pushed off the PMU */
        /* ECHILD: a child's copy of the group is half made or half gone. */
        if ((errno != ECHILD && errno != EINTR) || tries == READ_TRIES)
            return errno;
        nanosleep(&(struct timespec){.tv_nsec = 50 * MICROSECOND}, NULL);
    }
}

/* On a hybrid CPU each kind's copy is enabled throughout, and runs only on its own cores, so the
 * time enabled is one kind's. The first is enabled last, and read and disabled first: its time
 * lies within the others', and a task that was always counted shows no time off the PMU. */
static int read_copies(struct pmc_group *group, struct pmc_reading *sum)
{
    int fault = read_copy(group->leaders[0], sum);
    for (uint32_t i = 1; i < group->copies && !fault; i++) {
        uint64_t words[READING_WORDS];
        struct pmc_reading *copy = (struct pmc_reading *)words;
        if ((fault = read_copy(group->leaders[i], copy)))
            break;
        if (copy->count != sum->count)
            return EBADMSG;
        if (i < group->traits.first_kind)
            sum->enabled += copy->enabled;
        sum->running += copy->running;
        for (uint64_t j = 0; j < copy->count; j++)
            sum->values[j].value += copy->values[j].value;
    }
    return fault;
}

/* Members come in the order opened, among ones that are not attached yet or no longer. */
static bool holds_all(const struct pmc_group *group, const struct pmc_reading *reading)
{
    uint32_t found = 0;
    for (uint64_t i = 0; i < reading->count && found < group->size; i++)
        found += reading->values[i].id == group->members[found].id;
    return found == group->size;
}

static uint64_t companion_off(const struct pmc_group *group)
{
    struct pmc_peek peek;
    if (group->traits.companion < 0 || pmc_peek(group->traits.companion, true, &peek))
        return 0;
    return excess(peek.enabled, peek.running);
}

/* Returns what is left of newly reported time off the PMU: see struct pmc_group_traits. */
static uint64_t excuse(struct pmc_group *group, uint64_t off)
{
    uint64_t excused = off;
    if (off && !group->traits.always_on)
        excused = min_u64(off, excess(companion_off(group), group->companion_off));
    group->companion_off += excused;
    group->excused += excused;
    return off - excused;
}

static struct pmc_delta take_times(struct pmc_group *group, const struct pmc_reading *reading,
                                   uint64_t stamp)
{
    uint64_t off = excess(reading->enabled, reading->running);
    struct pmc_delta delta = {
        .stamp = stamp,
        .running = excess(reading->running, group->running),
        .off = excuse(group, excess(off, group->off + group->excused)),
    };
    group->running += delta.running;
    group->off += delta.off;
    int64_t lag = (int64_t)(reading->running - reading->values[0].value);
    group->lag = lag > group->last_lag ? lag : group->last_lag;
    group->last_lag = lag;
    group->stamp = max_u64(group->stamp, stamp);
    if (delta.running || delta.off)
        group->moved_at = stamp;
    return delta;
}

static void credit_member(struct pmc_group *group, struct pmc_member *member, uint64_t value,
                          struct pmc_delta delta)
{
    /* A reader that was preempted in the kernel may have newer values than the next sample. */
    if (member->baselined && !member->cell->level && (int64_t)(value - member->last) < 0)
        value = member->last;
    delta.count = member->cell->level ? value : value - member->last;
    if (member->baselined && member->cell->group == group)
        cell_credit(member->cell, delta);
    member->last = value;
    member->baselined = true;
}

bool group_apply(struct pmc_group *group, const struct pmc_reading *reading, uint64_t stamp)
{
    if (!holds_all(group, reading))
        return false;
    struct pmc_delta delta = take_times(group, reading, stamp);
    const struct pmc_value *value = reading->values;
    for (uint32_t i = 0; i < group->size; i++, value++) {
        while (value->id != group->members[i].id)
            value++;
        credit_member(group, &group->members[i], value->value, delta);
    }
    if (delta.off) { /* a ring is silent while its group is off the PMU */
        ring_rest(group);
        group->ring.phase_at = stamp + CALM;
    }
    return true;
}

/* A CPU that goes offline dissolves its groups, but each member keeps its last count. */
static void salvage(struct pmc_group *group, const struct pmc_reading *leader, uint64_t stamp)
{
    uint64_t ran = excess(leader->enabled, group->running + group->off + group->excused);
    struct pmc_delta delta = take_times(group, leader, min_u64(stamp - 1, group->stamp + ran));
    for (uint32_t i = 0; i < group->size && group->copies == 1; i++) {
        struct pmc_member *member = &group->members[i];
        struct pmc_peek last;
        if (!pmc_peek(member->fd, member->fd == group->leaders[0], &last))
            credit_member(group, member, last.value, delta);
    }
}

/* A group of one looks the same when it is dissolved, so the lane's clock is asked. */
static bool unplugged(struct pmc_group *group, const struct pmc_reading *reading)
{
    struct pmc_lane *lane = group->lane;
    if (reading->count > 1 || !group->on || group->rotor || group->traits.migrates || lane->cpu < 0)
        return false;
    if (!lane->clock || lane->clock->group == group)
        return false;
    struct pmc_group *clock = lane->clock->group;
    if (clock)
        group_sync(clock, now_ns());
    return clock ? clock->fault == ENODEV : lane->unplugged_at > group->stamp;
}

static bool saturated(const struct pmc_group *group, const struct pmc_reading *reading)
{
    for (uint64_t i = 0; i < reading->count && group->traits.migrates; i++)
        if (reading->values[i].value == SATURATED)
            return true;
    return false;
}

static void group_read(struct pmc_group *group)
{
    uint64_t words[READING_WORDS];
    struct pmc_reading *reading = (struct pmc_reading *)words;
    uint64_t stamp = now_ns();
    int fault = read_copies(group, reading);
    if (!fault && saturated(group, reading))
        fault = ERANGE;
    if (!fault)
        ring_drain(group, reading);
    if (group->fault)
        return;
    if (!fault && (unplugged(group, reading) || !group_apply(group, reading, stamp))) {
        salvage(group, reading, stamp);
        fault = ENODEV;
    }
    if (!fault && group->on && group->lane->steady && excess(stamp, group->moved_at) > STALL)
        fault = ENODEV;
    if (fault)
        group_fail(group, fault);
}

void group_sync(struct pmc_group *group, uint64_t since)
{
    if (group->fault || group->stamp >= since)
        return;
    if (group->rotor)
        rotor_refer(group->rotor, since);
    group_read(group);
}

static void control(struct pmc_group *group, unsigned long request, void *argument)
{
    for (uint32_t i = 0; i < group->copies && !group->fault; i++) {
        uint32_t copy = request == PERF_EVENT_IOC_ENABLE ? group->copies - 1 - i : i;
        if (pmc_kernel.ioctl(group->leaders[copy], request, argument))
            group_fail(group, errno);
    }
}

void group_bind(struct pmc_group *group)
{
    for (uint32_t i = 0; i < group->size && !group->fault; i++)
        group->members[i].cell->group = group;
}

void group_enable(struct pmc_group *group)
{
    if (group->on || group->fault)
        return;
    group->companion_off = companion_off(group);
    if (group->traits.armed) {
        group->traits.armed = false;
    } else if (group->retargets) {
        group_read(group); /* what other targets counted is not ours */
        uint64_t attr[KERNEL_ATTR_SIZE / 8];
        kernel_attr(&group->target, false, attr);
        control(group, PERF_EVENT_IOC_MODIFY_ATTRIBUTES, attr);
    } else {
        control(group, PERF_EVENT_IOC_ENABLE, NULL);
    }
    group->on = true;
    group->moved_at = now_ns();
}

void group_disable(struct pmc_group *group)
{
    if (group->on)
        control(group, PERF_EVENT_IOC_DISABLE, NULL);
}

/* Credits a disabled group's last counts, and leaves its cells waiting. */
void group_release(struct pmc_group *group)
{
    if (!group->on)
        return;
    group->on = false;
    if (!group->fault)
        group_read(group);
    for (uint32_t i = 0; i < group->size; i++)
        if (group->members[i].cell->group == group)
            group->members[i].cell->group = NULL;
}

/* The clock is read after a cell joins and before it leaves. So the two kinds of time overlap a
 * little, and no unwatched moment passes for an exact one. */
static void welcome(struct pmc_group *group)
{
    uint64_t since = now_ns();
    for (uint32_t i = 0; i < group->size && !group->fault; i++)
        cell_set_idle(group->members[i].cell, PMC_WAITING, since);
    group_bind(group);
}

int pmc_group_run(struct pmc_group *group, bool on)
{
    worker_lock(group->lane->worker);
    if (on && !group->on) {
        group_enable(group);
        welcome(group);
    } else if (!on && group->on) {
        uint64_t clock = lane_clock(group->lane, now_ns());
        group_disable(group);
        group_release(group);
        for (uint32_t i = 0; i < group->size; i++)
            cell_set_mark(group->members[i].cell, clock);
    }
    int fault = group->fault;
    worker_unlock(group->lane->worker);
    return -fault;
}

/* Only ECHILD passes. The first reading is credited to nobody, as its time is a gap already. */
bool pmc_group_retry(struct pmc_group *group)
{
    worker_lock(group->lane->worker);
    if (group->fault == ECHILD && group->on && !group->rotor && !group->retargets) {
        group->fault = 0;
        group_read(group);
        welcome(group);
    }
    bool counting = !group->fault;
    worker_unlock(group->lane->worker);
    return counting;
}

/* Ids rise in the order opened. */
static int by_id(const void *left, const void *right)
{
    const struct pmc_member *a = left, *b = right;
    return (a->id > b->id) - (a->id < b->id);
}

int pmc_group_attach(struct pmc_group *group, const int *fds, struct pmc_cell *const *cells,
                     uint32_t count)
{
    uint32_t first = group->size;
    struct pmc_member *members = calloc(first + count, sizeof *members);
    if (!members)
        return -ENOMEM;
    for (uint32_t i = 0; i < count; i++) {
        int64_t id = pmc_id(fds[i]);
        if (id < 0) {
            free(members);
            return (int)id;
        }
        members[first + i] = (struct pmc_member){.cell = cells[i], .fd = fds[i], .id = (uint64_t)id};
    }
    worker_lock(group->lane->worker);
    if (first) {
        group_sync(group, now_ns()); /* older samples lack the new members */
        memcpy(members, group->members, first * sizeof *members);
    }
    free(group->members);
    group->members = members;
    group->size += count;
    qsort(members, group->size, sizeof *members, by_id);
    if (!group->fault)
        group_read(group);
    if (group->on)
        welcome(group);
    int fault = group->fault;
    worker_unlock(group->lane->worker);
    return -fault;
}

void pmc_group_detach(struct pmc_group *group, struct pmc_cell *const *cells, uint32_t count)
{
    worker_lock(group->lane->worker);
    uint64_t clock = lane_clock(group->lane, now_ns());
    if (group->on)
        group_sync(group, now_ns());
    uint32_t kept = 0;
    for (uint32_t i = 0; i < group->size; i++) {
        struct pmc_cell *cell = group->members[i].cell;
        uint32_t place = 0;
        while (place < count && cells[place] != cell)
            place++;
        if (place == count) {
            group->members[kept++] = group->members[i];
        } else if (cell->group == group) {
            cell->group = NULL;
            cell_set_mark(cell, clock);
        }
    }
    group->size = kept;
    worker_unlock(group->lane->worker);
}

struct pmc_health pmc_group_health(struct pmc_group *group)
{
    worker_lock(group->lane->worker);
    struct pmc_health health = {group->fault, group->stamp, group->running + group->off,
                                group->running, group->ring.samples, 0};
    for (uint32_t i = 0; i < group->size; i++)
        health.counted += group->members[i].last;
    worker_unlock(group->lane->worker);
    return health;
}
