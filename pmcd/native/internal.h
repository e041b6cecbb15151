/* What the loop's files share. Unless it says otherwise, a function here needs the worker's lock. */
#pragma once
#define _GNU_SOURCE
#include <errno.h>
#include <linux/perf_event.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <time.h>

#include "estimate.h"
#include "loop.h"
#include "schedule.h"

#pragma GCC visibility push(hidden)

#define MICROSECOND UINT64_C(1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)
#define NEVER UINT64_MAX
/* A sampling leader cannot stop sampling, so at rest it has this period. */
#define RESTING_PERIOD (UINT64_C(1) << 62)

static inline uint64_t min_u64(uint64_t a, uint64_t b) { return a < b ? a : b; }
static inline uint64_t max_u64(uint64_t a, uint64_t b) { return a > b ? a : b; }
static inline uint64_t excess(uint64_t a, uint64_t b) { return a > b ? a - b : 0; }

static inline uint64_t clock_ns(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}

static inline uint64_t now_ns(void) { return clock_ns(CLOCK_MONOTONIC); }

static inline struct timespec as_timespec(uint64_t ns)
{
    return (struct timespec){(time_t)(ns / SECOND), (long)(ns % SECOND)};
}

/* The first origin + k * period after `time`. */
static inline uint64_t next_boundary(uint64_t origin, uint64_t period, uint64_t time)
{
    return (int64_t)(time - origin) < 0 ? origin : time - (time - origin) % period + period;
}

struct pmc_worker {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    pthread_t thread;
    cpu_set_t *anywhere;
    int cpu, alarm;
    bool stopping, dirty, pinned;
    _Atomic bool started;
    _Atomic uint64_t wake_at;  /* when the thread should next run */
    _Atomic uint64_t moved_at; /* when it was rescued; 0 while it is on its own CPU */
    struct pmc_worker *guarded;
    uint64_t rests_until;
    uint64_t beat_at, beat_aim, beat_lead; /* the last tick forced, the next, how early to wake */
    LIST_HEAD(, pmc_group) groups, rings;
    LIST_HEAD(, pmc_rotor) rotors;
    LIST_HEAD(, pmc_tap) taps;
    LIST_HEAD(, pmc_section) published;
};

struct pmc_lane {
    struct pmc_worker *worker;
    struct pmc_cell *clock;
    const char *online;
    uint64_t seen_offline, unplugged_at;
    uint32_t outages; /* of its clock, each of which leaves the marks on it behind */
    int cpu;
    bool steady;
};

struct pmc_references {
    double cycles, instructions;
};

struct pmc_cell {
    struct pmc_lane *lane;
    struct pmc_group *group; /* the one counting it now */
    struct pmc_rotor *rotor;
    LIST_HEAD(, pmc_account) accounts;
    enum pmc_idle idle;
    bool estimated, level;
    uint64_t stamp;             /* of its last delta */
    uint64_t raw, running, off; /* since its creation, to serve as a clock or a reference */
    uint64_t starved;           /* time enabled since it last ran */
    uint64_t mark;              /* how far it has come on the lane's clock */
    uint32_t outages;           /* that the clock had had when the mark was set */
    struct pmc_references seen; /* and on its rotor's references */
};

struct pmc_delta {
    uint64_t stamp, count, running, off, lost;
};

struct pmc_member {
    struct pmc_cell *cell;
    uint64_t id, last;
    int fd;
    bool baselined;
};

/* As the kernel lays out a group, in reads and samples alike. */
struct pmc_reading {
    uint64_t count, enabled, running;
    struct pmc_value {
        uint64_t value, id;
    } values[];
};

struct pmc_ring {
    struct perf_event_mmap_page *page;
    size_t size;
    uint64_t period, samples;
    uint32_t budget;
    uint64_t phase_at, phase, tries; /* when to start it next; how late after that it started */
    bool ticking, drifted, overflowed;
};

struct pmc_group {
    LIST_ENTRY(pmc_group) in_worker, in_rings;
    struct pmc_lane *lane;
    struct pmc_rotor *rotor;
    int *leaders;
    uint32_t copies, size;
    struct pmc_group_traits traits;
    struct pmc_member *members;
    struct pmc_attr target;
    bool on, retargets;
    int fault;
    uint64_t running, off; /* as last read */
    /* How far the leader's count is behind its time. The kernel takes the time first, so a reading
     * that is interrupted shows too little: `lag` is the greater of the last two. */
    int64_t lag, last_lag;
    uint64_t excused;                    /* reported as time off the PMU, and not part of `off` */
    uint64_t companion_off;              /* as much of the companion's as has been used up */
    uint64_t stamp, moved_at;
    struct pmc_ring ring;
};

struct pmc_turn {
    struct pmc_group **groups;
    uint32_t count;
};

/* An always-on count, bridged over the spans for which the kernel took it off the PMU. */
struct pmc_reference {
    struct pmc_cell *cell;
    uint64_t raw, running, off;
    double rate, total;
};

struct pmc_rotor {
    LIST_ENTRY(pmc_rotor) in_worker;
    struct pmc_lane *lane;
    struct pmc_turn *turns;
    struct pmc_share *shares;
    uint32_t count, current;
    uint64_t mean_slice, random, switch_at, clock_at_switch;
    struct pmc_reference cycles, instructions;
    bool started;
};

struct pmc_total {
    uint64_t stamp, raw, missed, running, off, lost;
    double spread;
    uint32_t raw_high; /* package energy fills `raw` in half a year */
    bool unborn; /* its CPU has been offline since the account began */
};

struct pmc_account {
    LIST_ENTRY(pmc_account) in_cell;
    struct pmc_cell *cell;
    struct pmc_section *section;
    struct pmc_estimator *estimator;
    struct pmc_total total;
    uint32_t event, column;
    bool level;
};

/* A view's accounts in one lane. */
struct pmc_section {
    LIST_ENTRY(pmc_section) in_worker;
    LIST_HEAD(, pmc_tap) taps;
    struct pmc_view *view;
    struct pmc_worker *worker;
    uint32_t first, end;
};

struct pmc_view {
    struct pmc_account *accounts;
    struct pmc_section *sections;
    struct pmc_estimator *estimators;
    struct pmc_total *latest, *published;
    uint32_t count, section_count, events, columns;
    uint64_t started;
    uint64_t first_cycles, latest_cycles, published_cycles;
    bool closed;
};

struct pmc_ticker {
    struct pmc_view *view;
    uint64_t origin, period, capacity;
    _Atomic uint64_t harvested; /* the first row not handed out yet */
    uint64_t skipped;
    uint64_t *due; /* each account's next boundary */
    bool *unborn;  /* and whether it is left out, as of the last harvest */
    struct pmc_total *rows, *previous;
    struct pmc_tap *taps;
    bool begun, at_start, lossless, finished;
};

/* A ticker's hold on one section. */
struct pmc_tap {
    LIST_ENTRY(pmc_tap) in_section, in_worker;
    struct pmc_ticker *ticker;
    struct pmc_section *section;
    uint64_t due;
};

void kernel_attr(const struct pmc_attr *, bool disabled, void *attr); /* no lock */
enum { KERNEL_ATTR_SIZE = 136 };

void worker_lock(struct pmc_worker *); /* takes the lock */
void worker_unlock(struct pmc_worker *);
int worker_wake(struct pmc_worker *);

uint64_t lane_clock(struct pmc_lane *, uint64_t since);

/* A `_sync` brings something up to date, unless it was read at `since` or later. */
void cell_sync(struct pmc_cell *, uint64_t since);
void cell_credit(struct pmc_cell *, struct pmc_delta);
void cell_set_idle(struct pmc_cell *, enum pmc_idle, uint64_t since);
void cell_set_mark(struct pmc_cell *, uint64_t clock);
void cell_wait(struct pmc_cell *, uint64_t since);
struct pmc_total account_total(struct pmc_account *);

void group_sync(struct pmc_group *, uint64_t since);
bool group_apply(struct pmc_group *, const struct pmc_reading *, uint64_t stamp);
void group_fail(struct pmc_group *, int fault);
void group_enable(struct pmc_group *);
void group_bind(struct pmc_group *);
void group_disable(struct pmc_group *);
void group_release(struct pmc_group *);

/* Applies the samples up to `reading`, or all of them if it is NULL. */
void ring_drain(struct pmc_group *, const struct pmc_reading *reading);
void ring_rest(struct pmc_group *);
uint64_t ring_serve(struct pmc_group *, bool local);
uint64_t ring_patience(const struct pmc_group *);

void rotor_refer(struct pmc_rotor *, uint64_t since);
uint64_t rotor_serve(struct pmc_rotor *, uint64_t now);

void section_capture(struct pmc_section *, uint64_t since, struct pmc_total *totals);

struct pmc_cut {
    const struct pmc_total *before, *after; /* `before` is NULL for the view's start */
    uint64_t to_unix, cycles, skipped;
    bool lossless;
};
void table_write(const struct pmc_view *, struct pmc_cut, void *table); /* no lock */
uint64_t mean_stamp(const struct pmc_total *, uint32_t count, uint64_t otherwise);
uint64_t unix_offset(void);

void tap_cut(struct pmc_tap *, struct pmc_account *);
uint64_t tap_serve(struct pmc_tap *, uint64_t now);
/* No lock. The totals at the end of the last interval harvested, if there is one. */
void ticker_totals(const struct pmc_ticker *, void *table);

/* No lock. The thread takes no signals. */
int start_thread(pthread_t *, void *(*run)(void *), void *argument);

#pragma GCC visibility pop
