/* Kernel ticks: a group's cpu-clock leader writes the whole group to a ring, and nothing of ours
 * runs. Whenever a ring is not ticking, its taps fall back on deadline reads. */
#include "internal.h"

#include <unistd.h>

enum { RING_SAMPLES = 512, MAX_RING_BYTES = 1 << 20, RECORD_WORDS = 2056 };
#define PHASE_STEP (100 * MICROSECOND)
/* The leader's own count stands still while it is throttled; otherwise it lags by far less. */
#define THROTTLE_LAG (200 * MICROSECOND)

struct sample {
    struct perf_event_header header;
    uint64_t time;
    uint64_t reading[];
};

static size_t sample_size(const struct pmc_group *group)
{
    return sizeof(struct sample) + sizeof(struct pmc_reading) +
           (group->size + 1) * sizeof(struct pmc_value);
}

static int set_period(struct pmc_group *group, uint64_t period)
{
    return pmc_kernel.ioctl(group->leaders[0], PERF_EVENT_IOC_PERIOD, &period) ? errno : 0;
}

void ring_rest(struct pmc_group *group)
{
    if (!group->ring.ticking)
        return;
    group->ring.ticking = false;
    int fault = set_period(group, RESTING_PERIOD);
    if (fault)
        group_fail(group, fault); /* untended, it would be throttled unseen */
    worker_wake(group->lane->worker);
}

int pmc_group_set_ring(struct pmc_group *group, uint64_t period, uint32_t budget)
{
    struct pmc_ring *ring = &group->ring;
    struct pmc_worker *worker = group->lane->worker;
    if (period == ring->period && (!period || budget == ring->budget))
        return 0;
    struct perf_event_mmap_page *page = ring->page;
    size_t size = ring->size;
    if (!page) {
        size_t page_size = (size_t)sysconf(_SC_PAGESIZE);
        size = page_size;
        while (size < min_u64(RING_SAMPLES * sample_size(group), MAX_RING_BYTES))
            size *= 2;
        size += page_size;
        if (!(page = pmc_kernel.map(group->leaders[0], size)))
            return -errno;
    }
    worker_lock(worker);
    if (ring->page) {
        ring_rest(group);
        group_sync(group, now_ns());
        LIST_REMOVE(group, in_rings);
    }
    *ring = (struct pmc_ring){.samples = ring->samples};
    int error = 0;
    if (period) {
        ring->page = page;
        ring->size = size;
        ring->period = period;
        ring->budget = budget;
        LIST_INSERT_HEAD(&worker->rings, group, in_rings);
        error = worker_wake(worker);
    }
    worker_unlock(worker);
    if (!period)
        pmc_kernel.unmap(page, size);
    return error;
}

static const struct sample *record_at(const struct pmc_ring *ring, uint64_t position, void *spare)
{
    const char *data = (const char *)ring->page + ring->page->data_offset;
    uint64_t size = ring->page->data_size, offset = position & (size - 1);
    const struct sample *record = (const struct sample *)(data + offset);
    uint64_t length = record->header.size;
    if (length < sizeof record->header || length % 8 || length > min_u64(size, RECORD_WORDS * 8))
        return NULL;
    if (offset + length <= size)
        return record;
    memcpy(spare, record, size - offset);
    memcpy((char *)spare + size - offset, data, length - (size - offset));
    return spare;
}

static const struct pmc_reading *reading_of(const struct sample *sample)
{
    const struct pmc_reading *reading = (const struct pmc_reading *)sample->reading;
    size_t fixed = sizeof *sample + sizeof *reading;
    if (sample->header.size < fixed + sizeof *reading->values)
        return NULL;
    return reading->count == (sample->header.size - fixed) / sizeof *reading->values ? reading : NULL;
}

/* For spans in which the ring was full, and so may have dropped a THROTTLE record too. */
static bool leader_lagged(const struct pmc_group *group, const struct pmc_reading *reading)
{
    uint64_t lag = reading->running - reading->values[0].value;
    return (int64_t)(lag - (uint64_t)group->lag) > (int64_t)THROTTLE_LAG;
}

/* Throttling stops every member while their times run on. What they did count is kept, and the
 * time from the last good sample is lost. */
static void give_up(struct pmc_group *group, const struct pmc_reading *reading)
{
    if (reading) {
        uint64_t words[RECORD_WORDS];
        struct pmc_reading *counts = (struct pmc_reading *)words;
        memcpy(counts, reading, sizeof *reading + reading->count * sizeof *reading->values);
        counts->running = group->running;
        counts->enabled = group->running + group->off;
        group_apply(group, counts, group->stamp);
    }
    group_fail(group, EOVERFLOW);
}

void ring_drain(struct pmc_group *group, const struct pmc_reading *until)
{
    struct pmc_ring *ring = &group->ring;
    if (!ring->page || group->fault)
        return;
    uint64_t head = __atomic_load_n(&ring->page->data_head, __ATOMIC_ACQUIRE);
    uint64_t oldest = ring->page->data_tail, tail = oldest;
    bool dropped = false;
    uint64_t earliest = NEVER, taken = 0;
    uint64_t spare[RECORD_WORDS];

    while (tail < head && !group->fault) {
        const struct sample *record = record_at(ring, tail, spare);
        const struct pmc_reading *reading = NULL;
        if (!record || (record->header.type == PERF_RECORD_SAMPLE && !(reading = reading_of(record)))) {
            group_fail(group, EBADMSG);
            break;
        }
        if (reading && until && reading->enabled > until->enabled)
            break;
        dropped |= record->header.type == PERF_RECORD_LOST;
        if (record->header.type == PERF_RECORD_THROTTLE ||
            (reading && dropped && leader_lagged(group, reading))) {
            if (!until)
                break; /* left for the read below, which brings the counts since */
            give_up(group, until);
        } else if (reading && reading->enabled > group->running + group->off) {
            if (!group_apply(group, reading, record->time))
                group_fail(group, ENODEV);
            earliest = min_u64(earliest, record->time % ring->period);
            taken++;
        }
        tail += record->header.size;
    }
    __atomic_store_n(&ring->page->data_tail, tail, __ATOMIC_SEQ_CST);
    /* It could fill at any time until that store. */
    uint64_t used = __atomic_load_n(&ring->page->data_head, __ATOMIC_SEQ_CST) - oldest;
    bool full = used + 2 * sample_size(group) > ring->page->data_size;
    ring->overflowed |= full;
    ring->samples += taken;
    /* Each time the CPU's events are rescheduled, the timer restarts a little later. */
    if (taken >= 4 && earliest > ring->phase + ring->period / 8)
        ring->drifted = true;
    if (until && ring->overflowed && !group->fault && leader_lagged(group, until))
        give_up(group, until);
    if (until)
        ring->overflowed = full;
    else if (!group->fault && (ring->overflowed || tail < head))
        group_sync(group, now_ns());
}

/* How long the ring may go without being drained, and its CPU without a scheduler tick. */
uint64_t ring_patience(const struct pmc_group *group)
{
    const struct pmc_ring *ring = &group->ring;
    uint64_t room = ring->page->data_size / sample_size(group);
    return min_u64(room, ring->budget) * ring->period / 2;
}

/* Starts the timer on a multiple of its period, so that all CPUs tick together. Only a thread on
 * the CPU itself can keep the ring from being throttled. Returns when to come back. */
uint64_t ring_serve(struct pmc_group *group, bool local)
{
    struct pmc_ring *ring = &group->ring;
    if (!local)
        ring_rest(group);
    if (!local || group->fault || (ring->ticking && !ring->drifted))
        return NEVER;
    uint64_t now = now_ns();
    if (now < ring->phase_at)
        return ring->phase_at;
    uint64_t late = now % ring->period;
    if (late > min_u64(ring->period / 4, ++ring->tries * PHASE_STEP))
        return ring->phase_at = next_boundary(0, ring->period, now);
    int fault = set_period(group, ring->period);
    if (fault) {
        group_fail(group, fault);
        return NEVER;
    }
    ring->phase = now_ns() - now + late;
    ring->tries = 0;
    ring->ticking = true;
    group_sync(group, now); /* stands in for the sample that the restart cancels */
    ring->drifted = false;
    return NEVER;
}
