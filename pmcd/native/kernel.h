/* The one seam to the kernel's counters. Functions return a negative errno on failure. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Tests point these at a simulated PMU. They behave as the system calls do. */
struct pmc_kernel {
    int (*open)(const void *attr, int pid, int cpu, int group_fd, unsigned long flags);
    int (*close)(int fd);
    long (*read)(int fd, void *buffer, size_t size);
    int (*ioctl)(int fd, unsigned long request, void *argument);
    void *(*map)(int fd, size_t size); /* NULL on failure */
    void (*unmap)(void *address, size_t size);
};
extern struct pmc_kernel pmc_kernel;

struct pmc_attr {
    uint32_t type, bp_type;
    uint64_t config, config1, config2, config3;
    bool exclude_user, exclude_kernel, exclude_hv, exclude_guest;
    bool leads;   /* starts disabled, and reads as a group */
    bool samples; /* a leader that can be given a ring */
    bool traces;  /* records the task's execs, mappings and exit in a ring that runs backwards */
    bool pinned, inherit, on_exec;
};

/* With `cgroup`, `pid` is the descriptor of a cgroup's folder. */
int pmc_open(const struct pmc_attr *, int pid, int cpu, int leader_fd, bool cgroup);
/* Opens a group into `fds`, the leader first. If one fails, it sets `failed` and closes the rest. */
int pmc_open_group(const struct pmc_attr *const *, uint32_t count, int pid, int cpu, bool cgroup,
                   int *fds, uint32_t *failed);
void pmc_close(const int *fds, uint32_t count);
int pmc_enable(int fd);
int pmc_rest(int fd); /* stops a sampling leader from ticking */
int64_t pmc_id(int fd);

/* Of one descriptor, leader or member, outside the ledger. */
struct pmc_peek {
    uint64_t value, enabled, running;
};
int pmc_peek(int fd, bool leads, struct pmc_peek *);

/* Has malloc give large blocks back when they are freed, and keep few arenas for our many threads. */
void pmc_tame_malloc(void);

/* The CPU's constant-rate cycle counter, or nanoseconds where it has none. */
uint64_t pmc_cycles(void);

/* Fills `groups` with a socket peer's supplementary groups, and returns how many it has. */
int pmc_peer_groups(int socket, uint32_t *groups, uint32_t capacity);
