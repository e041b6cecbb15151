/* Sampling leaders and their rings. The timer interrupt is a thread of the test's. */
#include "internal.h"

enum { IDLE_NS = 2000000 };

struct perf_event_mmap_page *ring_page(struct sim_world *w, int ring)
{
    return (void *)((char *)w + RINGS_OFFSET + (size_t)ring * SIM_RING_BYTES);
}

static void put(struct perf_event_mmap_page *page, uint32_t type, const uint64_t *body, size_t words)
{
    uint64_t *data = (uint64_t *)((char *)page + page->data_offset), at = page->data_head / 8;
    uint64_t mask = page->data_size / 8 - 1;
    struct perf_event_header header = {.type = type, .size = (uint16_t)(8 * (words + 1))};
    memcpy(&data[at++ & mask], &header, sizeof header);
    for (size_t i = 0; i < words; i++)
        data[at++ & mask] = body[i];
    __atomic_store_n(&page->data_head, at * 8, __ATOMIC_RELEASE);
}

/* A record that finds no room is dropped, and a LOST record precedes the next that does. */
static bool output(struct sim_world *w, struct sim_event *leader, uint32_t type,
                   const uint64_t *body, size_t words)
{
    struct sim_ring *ring = &w->rings[leader->ring];
    struct perf_event_mmap_page *page = ring_page(w, leader->ring);
    uint64_t used = page->data_head - __atomic_load_n(&page->data_tail, __ATOMIC_ACQUIRE);
    if (used + 8 * (words + 1 + (ring->lost ? 3 : 0)) >= page->data_size) {
        ring->lost++;
        return false;
    }
    if (ring->lost)
        put(page, PERF_RECORD_LOST, (uint64_t[]){leader->id, ring->lost}, 2);
    ring->lost = 0;
    put(page, type, body, words);
    return true;
}

static bool sample(struct sim_world *w, struct sim_event *leader)
{
    uint64_t body[1 + READING_WORDS];
    context_advance(w, leader->context);
    body[0] = w->contexts[leader->context].now;
    size_t words = 1 + group_reading(w, leader->leader, body + 1);
    w->samples++;
    return output(w, leader, PERF_RECORD_SAMPLE, body, words);
}

static struct sim_event *ticking(struct sim_world *w, int ring)
{
    struct sim_event *leader = &w->events[w->rings[ring].fd];
    return leader->on && leader->period < 1000000000 ? leader : NULL;
}

void *ring_timer(void *world)
{
    struct sim_world *w = world;
    for (bool stopping = false; !stopping;) {
        sim_lock(w);
        uint64_t now = now_ns(), wake_at = now + IDLE_NS;
        for (int ring = 1; ring < SIM_RINGS; ring++) {
            struct sim_event *leader = ticking(w, ring);
            if (leader && leader->sample_at <= now) {
                if (leader->active && !leader->throttled)
                    sample(w, leader);
                leader->sample_at += ((now - leader->sample_at) / leader->period + 1) * leader->period;
            }
            if (leader && leader->sample_at < wake_at)
                wake_at = leader->sample_at;
        }
        stopping = w->stopping;
        sim_unlock(w);
        struct timespec until = {(time_t)(wake_at / 1000000000), (long)(wake_at % 1000000000)};
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
    }
    return NULL;
}

/* Leaves no room even for the shortest record. */
int sim_flood(struct sim_world *w, int cpu)
{
    int found = 0;
    for (int ring = 1; ring < SIM_RINGS; ring++) {
        struct sim_event *leader = ticking(w, ring);
        if (leader && leader->context == cpu) {
            while (sample(w, leader))
                ;
            while (output(w, leader, PERF_RECORD_LOST, (uint64_t[]){leader->id, 0}, 2))
                ;
            found++;
        }
    }
    return found;
}

int sim_throttle(struct sim_world *w, int cpu, bool on)
{
    int found = 0;
    for (int ring = 1; ring < SIM_RINGS; ring++) {
        struct sim_event *leader = on ? ticking(w, ring) : &w->events[w->rings[ring].fd];
        if (leader && leader->context == cpu && leader->throttled != on) {
            leader->throttled = on;
            uint64_t body[] = {now_ns(), leader->id, leader->id};
            output(w, leader, on ? PERF_RECORD_THROTTLE : PERF_RECORD_UNTHROTTLE, body, 3);
            found++;
        }
    }
    return found;
}
