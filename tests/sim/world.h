/* A simulated machine, in memory that a test shares with the daemon. cffi reads this file too.
 *
 * Time is real. Work is not: each CPU does `speed` units of it a microsecond, and an event occurs
 * sim_rate times in each unit. So with the speed at 0 the truth holds still, to be compared with.
 */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Contexts are numbered: CPUs, one more for the daemon's own threads, packages, then tasks. */
enum {
    SIM_CPUS = 1024,
    SIM_OWN_CPU = 1024,
    SIM_PACKAGE = 1025,
    SIM_TASK = 1040,
    SIM_CONTEXTS = 1168,
    SIM_PMUS = 16,
    SIM_FDS = 131072,
    SIM_LOG = 4096,
    SIM_RINGS = 1024,
    SIM_RING_BYTES = 1114112
};
enum sim_call { SIM_OPEN, SIM_CLOSE, SIM_READ, SIM_IOCTL, SIM_MAP, SIM_CALLS };
enum sim_modes { SIM_KERNEL = 1, SIM_USER = 2 };

/* Codes from `first` to `last`, under `mask`, can use only these general counters. */
struct sim_constraint {
    uint32_t mask, first, last, counters;
};

/* PMU 0 is the software one. It has no limit, and nor has one with 32 counters or more. */
struct sim_pmu {
    uint32_t type, counters;
    bool of_package;
    bool fixed;     /* Intel's counters for cycles, instructions, ref-cycles and slots */
    bool host_only; /* it refuses an event without exclude_guest, as Apple's does */
    bool saturates; /* its counters stop at 48 bits, as those of AMD's memory controllers do */
    struct sim_constraint constraints[16]; /* the first that matches; one with no counters ends them */
};

struct sim_context {
    bool online, watchdog;
    int core;       /* the PMU of this kind of CPU */
    int package;    /* its context */
    uint32_t held;  /* general counters that another tool has pinned */
    uint32_t peak;  /* the most general counters that the daemon has had here at once */
    int pid;        /* of a task */
    int partner;    /* a CPU's running task, or a task's CPU; -1 if there is none */
    int first;      /* the enabled leaders, in the order scheduled */
    uint32_t open;  /* events */
    bool contended; /* so the kernel rotates */
    uint64_t now, rotate_at, work;
    uint64_t cgroup; /* the inode of the one that is running on a CPU, or 0 */
};

/* What reached perf_event_open. */
struct sim_attr {
    uint32_t type;
    uint64_t config, config1, config2;
    bool exclude_user, exclude_kernel, exclude_guest, pinned, inherit, on_exec;
    int pid, cpu, error;
    uint64_t cgroup;
};

/* Indexed by descriptor. Links are descriptors, and 0 ends a list. */
struct sim_event {
    struct sim_attr attr;
    bool open, on, active, in_error, reads_group, throttled;
    bool unplugged; /* its CPU went offline */
    bool moved;     /* a software leader that has had a hardware member */
    bool unnoticed; /* added live, and not scheduled yet */
    int pmu, context, leader, sibling, next, ring;
    uint64_t id, rank, rate, value, enabled, running, period, sample_at;
};

struct sim_ring {
    int fd;
    uint64_t lost;
};

/* `times` calls fail, after `after` have succeeded. */
struct sim_fault {
    uint64_t after, times;
    int error;
};

struct sim_world {
    uint64_t lock[8], timer;
    bool stopping;
    bool stalling, stalled; /* an open waits while the first is set, and then sets the second */
    bool paper;             /* descriptors are only numbers, for more than the limit allows */
    uint64_t speed, rotation_ns, serial;
    uint64_t core_factor; /* 0 is a frozen PMU, and 1 a sound one */
    /* Two ways in which Linux lets a cgroup's clock run while the cgroup does not: for a moment
     * at each switch out of it, in the hardware's context; and until it next runs. */
    uint64_t switch_skew_ns, stale_cgroup;
    uint64_t misuses;     /* closed descriptors used, and leaders closed before their members */
    uint64_t samples, logged;
    uint64_t calls[SIM_CALLS];
    struct sim_fault faults[SIM_CALLS];
    int last_fd, spare_fd; /* the spare ones are paper, and linked by `next` */
    struct sim_pmu pmus[SIM_PMUS];
    struct sim_context contexts[SIM_CONTEXTS];
    struct sim_attr log[SIM_LOG];
    struct sim_ring rings[SIM_RINGS];
    struct sim_event events[SIM_FDS];
};

/* For the test. All but the first four need the lock. */
struct sim_world *sim_create(int memory);
void sim_destroy(struct sim_world *);
void sim_lock(struct sim_world *);
void sim_unlock(struct sim_world *);
void sim_forget_daemon(struct sim_world *);
/* Brings every context up to now. It must come before any change to the world. */
void sim_advance_all(struct sim_world *);
void sim_schedule(struct sim_world *, int cpu);
uint64_t sim_rate(uint32_t type, uint64_t config, int modes, int context);
/* The event occurs `count` times, at once. */
void sim_add(struct sim_world *, int context, uint32_t type, uint64_t config, uint64_t count);
void sim_switch_cgroup(struct sim_world *, int cpu, uint64_t cgroup);
void sim_unplug(struct sim_world *, int cpu);
int sim_task(struct sim_world *, int pid);
void sim_exec(struct sim_world *, int task);
/* These act on the ticking rings of a CPU, and return how many there are. */
int sim_flood(struct sim_world *, int cpu);
int sim_throttle(struct sim_world *, int cpu, bool on);

/* For the daemon: fills in a struct pmc_kernel. Returns how many paper descriptors there are. */
int sim_install(int memory, void *kernel);
