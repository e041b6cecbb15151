/* What the simulator's files share. Every function needs the lock. */
#pragma once
#define _GNU_SOURCE
#include <errno.h>
#include <linux/perf_event.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "world.h"

#define RINGS_OFFSET ((sizeof(struct sim_world) + 0xffff) & ~(size_t)0xffff)
#define WORLD_BYTES (RINGS_OFFSET + (size_t)SIM_RINGS * SIM_RING_BYTES)
#define EACH_MEMBER(w, event, leader)                                                              \
    for (struct sim_event *event = &(w)->events[leader]; event != (w)->events;                     \
         event = &(w)->events[event->sibling])

enum { SLOTS = 0x400, READING_WORDS = 2048, FIRST_FIXED = 32, FIRST_METRIC = 48 };

static inline uint64_t now_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static inline bool is_cpu_clock(const struct sim_event *event)
{
    return event->attr.type == PERF_TYPE_SOFTWARE && event->attr.config == PERF_COUNT_SW_CPU_CLOCK;
}

static inline bool is_topdown(const struct sim_attr *attr)
{
    return attr->type == PERF_TYPE_RAW && (attr->config & ~UINT64_C(0x700)) == 0x8000;
}

/* The counters in use on one PMU, each with those that its event could use. Sets are bit masks. */
struct usage {
    uint64_t taken, holders[64];
};

uint64_t general_counters(const struct sim_pmu *);
uint64_t usable_counters(const struct sim_pmu *, const struct sim_attr *);
bool take_counter(struct usage *, uint64_t usable);
uint32_t general_taken(const struct usage *);

struct sim_world *world_map(int memory);
bool group_fits(struct sim_world *, int leader, struct usage *);
void event_add(struct sim_world *, struct sim_event *, uint64_t count);
int group_pmu(struct sim_world *, int leader);
size_t group_reading(struct sim_world *, int leader, uint64_t *words);
void group_switch(struct sim_world *, int leader, bool on);
void group_dissolve(struct sim_world *, int leader);
/* For a task, these act on the CPU that it runs on. */
void context_advance(struct sim_world *, int context);
void context_schedule(struct sim_world *, int context);

struct perf_event_mmap_page *ring_page(struct sim_world *, int ring);
void *ring_timer(void *world);
