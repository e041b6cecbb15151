/* The sampling loop, as Python sees it.
 *
 * A lane is one scope on one CPU, or one process or thread. A cell is one event in one lane.
 * Groups of descriptors credit cells with deltas, and a cell passes each delta on to the
 * accounts of the views that hold it. Totals live only in accounts, so groups come and go freely.
 *
 * Each lane belongs to a worker, whose lock every function here takes for itself. Python owns
 * the descriptors, and destroys things in the reverse order of creating them. A `_create` returns
 * NULL when memory runs out; other failures are a negative errno. Times are in nanoseconds of
 * CLOCK_MONOTONIC.
 */
#pragma once
#include "kernel.h"

struct pmc_worker;
struct pmc_lane;
struct pmc_cell;
struct pmc_group;
struct pmc_rotor;
struct pmc_view;
struct pmc_ticker;
struct pmc_feed;

/* `cpu` is where its thread runs, or -1 for anywhere. A fault adds 1 to the eventfd `alarm`.
 * The thread starts with the first rotor or ticker. */
struct pmc_worker *pmc_worker_create(int cpu, int alarm);
void pmc_worker_destroy(struct pmc_worker *);
/* Moves the thread to another CPU if something keeps it from its own. */
void pmc_worker_rescue(struct pmc_worker *);
/* Has it rescue `other`, if needed, whenever it wakes. */
void pmc_worker_guard(struct pmc_worker *, struct pmc_worker *other);
/* Reads every group that was last read before `since`, so that a fault shows. */
void pmc_worker_check(struct pmc_worker *, uint64_t since);
/* Takes the one reading that all its public views share. */
void pmc_worker_publish(struct pmc_worker *);

/* A `steady` lane's clock never rests: it is a whole CPU's. `cpu` is -1 for a task. `online` is
 * the file that lists the online CPUs, and must outlive the lane. */
struct pmc_lane *pmc_lane_create(struct pmc_worker *, bool steady, int cpu, const char *online);
void pmc_lane_destroy(struct pmc_lane *);
/* The cell, in a software group, that times the lane's waiting cells. */
void pmc_lane_set_clock(struct pmc_lane *, struct pmc_cell *);

/* What time means to a cell that no group counts. */
enum pmc_idle {
    PMC_WAITING, /* off the PMU: estimated */
    PMC_LOST,    /* a gap */
    PMC_OFFLINE  /* a gap only to the accounts that saw the CPU online */
};

/* Time off the PMU is estimated only for an `estimated` cell, and only until the kernel has kept
 * it off for this long in its own turns. Otherwise it is lost. */
enum { PMC_STARVED_NS = 100000000 };
struct pmc_cell *pmc_cell_create(struct pmc_lane *, bool estimated, bool level);
void pmc_cell_destroy(struct pmc_cell *);
void pmc_cell_set_idle(struct pmc_cell *, enum pmc_idle);

struct pmc_group_traits {
    /* How many of the copies, from the first, are on the first kind of core. */
    uint32_t first_kind;
    bool armed;    /* the kernel itself enables it, at exec */
    bool migrates; /* it is a package's, and goes on counting when its CPU goes offline */
    /* A cgroup's clock also runs at moments when none of its tasks does, which the kernel then
     * reports as time off the PMU. A group that is `always_on` has no other such time. Any other
     * has as much as its `companion`: a descriptor that is always on beside it, or -1. */
    bool always_on;
    int companion;
};

/* `leaders` are disabled copies of one group, to be summed: one for each thread, on each kind of
 * core. Groups with a `target` share a breakpoint's descriptors, and point them at it to run. */
struct pmc_group *pmc_group_create(struct pmc_lane *, const int *leaders, uint32_t count,
                                   struct pmc_group_traits, const struct pmc_attr *target);
void pmc_group_destroy(struct pmc_group *);
/* `fds` are members of the first copy, and may include its leader. */
int pmc_group_attach(struct pmc_group *, const int *fds, struct pmc_cell *const *cells,
                     uint32_t count);
void pmc_group_detach(struct pmc_group *, struct pmc_cell *const *cells, uint32_t count);
int pmc_group_run(struct pmc_group *, bool on);
/* Counts on from now, if the group is resident and its fault has passed. */
bool pmc_group_retry(struct pmc_group *);
/* Has the kernel tick the group on multiples of `period`, or with 0 no longer. It is throttled
 * after `budget` samples without a scheduler tick. Without a ring, deadline reads serve. */
int pmc_group_set_ring(struct pmc_group *, uint64_t period, uint32_t budget);

struct pmc_health {
    int fault;        /* 0, or why it stopped counting: ENODEV hotplug, EOVERFLOW throttling */
    uint64_t good_at; /* the end of what it counted */
    uint64_t enabled, running;
    uint64_t samples; /* taken from its ring */
    uint64_t counted; /* the sum of its members, as last read */
};
struct pmc_health pmc_group_health(struct pmc_group *);

/* Runs one turn of groups at a time. The references may be NULL. */
struct pmc_rotor *pmc_rotor_create(struct pmc_lane *, uint32_t turns, uint64_t mean_slice,
                                   uint64_t seed, struct pmc_cell *cycles,
                                   struct pmc_cell *instructions);
void pmc_rotor_destroy(struct pmc_rotor *);
int pmc_rotor_set_turn(struct pmc_rotor *, uint32_t turn, double weight,
                       struct pmc_group *const *groups, uint32_t count);
int pmc_rotor_start(struct pmc_rotor *, uint32_t first_turn);

/* Where a cell goes in a table. Entries of one lane are adjacent. */
struct pmc_entry {
    struct pmc_cell *cell;
    uint32_t event, column;
};

/* A measurement's accounts, from zero. `columns` is 0 for a scope without CPUs. Views and their
 * tickers are for one thread at a time. Tables are laid out as in docs/protocol.md. */
struct pmc_view *pmc_view_create(const struct pmc_entry *, uint32_t count, uint32_t events,
                                 uint32_t columns, bool is_public);
void pmc_view_destroy(struct pmc_view *);
size_t pmc_view_table_size(const struct pmc_view *);
/* The totals as of a fresh reading, or of the closing one. */
void pmc_view_read(struct pmc_view *, void *table);
/* The totals as of the last pmc_worker_publish. */
void pmc_view_published(struct pmc_view *, void *table);
/* The kernel's own reading behind one account. `id` is 0 unless its counter is always on. */
struct pmc_anchor {
    uint64_t id, value, running, off;
    int64_t lag; /* of the leader's count behind its running time */
    uint32_t event, column, copies;
    bool ticking;
};
/* Like pmc_view_read, with an anchor for each account whose CPU has been online: as of that
 * reading, or of the view's start. Returns how many. */
uint32_t pmc_view_anchors(struct pmc_view *, void *table, bool at_start, struct pmc_anchor *);
/* Takes the closing reading and lets go of the cells. */
void pmc_view_close(struct pmc_view *);

/* Cuts a view into intervals that end at origin + k * period, from k = 1. The first begins at the
 * view's start if `from_start`, or else at k = 0. At most `capacity` wait to be harvested: later
 * ones merge, as do those whose tick was missed. The intervals of a `lossless` one add up to the
 * totals, as an event's first slice brings the estimate for the intervals before it too. */
struct pmc_ticker *pmc_ticker_create(struct pmc_view *, int64_t origin, uint64_t period,
                                     uint32_t capacity, bool from_start, bool lossless);
void pmc_ticker_destroy(struct pmc_ticker *);
/* Writes up to capacity + 1 tables and returns how many. After pmc_view_close, the last one is
 * the rest. */
uint32_t pmc_ticker_harvest(struct pmc_ticker *, void *tables);
/* When as many more intervals will have ended as fit in `latency`: one to `most`. */
uint64_t pmc_ticker_next_harvest(const struct pmc_ticker *, uint64_t latency, uint64_t most);

/* A thread that harvests a ticker into shared memory, where any number of processes can read it.
 * Nothing else may harvest the ticker, and its view may be closed only while the feed is halted. */
size_t pmc_feed_size(const struct pmc_ticker *);
struct pmc_feed *pmc_feed_create(struct pmc_ticker *, uint64_t latency, void *memory);
void pmc_feed_halt(struct pmc_feed *);
/* Publishes what is left, and that there will be no more. */
void pmc_feed_destroy(struct pmc_feed *);

/* For readers. Copies the totals and, unless `next_row` is NULL, the intervals from that row on,
 * advancing it. Returns how many; or EOVERFLOW if the oldest are gone, EPIPE if the feed has ended
 * and there are none, and ETIMEDOUT if its writer is dead. Makes no system call. */
int pmc_feed_read(const void *memory, void *totals, uint64_t *next_row, void *rows);
/* Returns when there is something new for `next_row`, at a signal, or after `timeout`. */
void pmc_feed_wait(const void *memory, uint64_t next_row, uint64_t timeout);
