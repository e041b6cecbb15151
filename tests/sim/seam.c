/* The system calls, as the daemon makes them. The inner functions return a negative errno. */
#include "internal.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "kernel.h"

static struct sim_world *w;
static int blank; /* each event's descriptor is a copy of it */

/* Takes the lock, and returns the error that the test has planted for this call. */
static int enter(enum sim_call call)
{
    sim_lock(w);
    w->calls[call]++;
    struct sim_fault *fault = &w->faults[call];
    if (!fault->times)
        return 0;
    if (fault->after) {
        fault->after--;
        return 0;
    }
    fault->times--;
    return -fault->error;
}

static long leave(long result)
{
    sim_unlock(w);
    if (result < 0)
        errno = (int)-result;
    return result < 0 ? -1 : result;
}

static struct sim_event *event_of(int fd)
{
    if (fd <= 0 || fd >= SIM_FDS || !w->events[fd].open) {
        w->misuses++;
        return NULL;
    }
    context_advance(w, w->events[fd].context);
    return &w->events[fd];
}

static int take_descriptor(void)
{
    int fd = w->paper ? w->spare_fd : fcntl(blank, F_DUPFD_CLOEXEC, 1);
    if (fd < 0)
        return -errno;
    if (w->paper && fd)
        w->spare_fd = w->events[fd].next;
    else if (w->paper)
        fd = w->last_fd + 1;
    if (fd >= SIM_FDS)
        return -ENFILE;
    if (fd > w->last_fd)
        w->last_fd = fd;
    return fd;
}

static void give_back(int fd)
{
    if (!w->paper) {
        close(fd);
        return;
    }
    w->events[fd].next = w->spare_fd;
    w->spare_fd = fd;
}

static int find_pmu(const struct sim_attr *attr)
{
    uint32_t type = attr->type;
    if (type == PERF_TYPE_SOFTWARE || type == PERF_TYPE_TRACEPOINT)
        return 0;
    bool generic = type == PERF_TYPE_HARDWARE || type == PERF_TYPE_HW_CACHE;
    if (generic && attr->config >> 32)
        type = (uint32_t)(attr->config >> 32);
    else if (generic || type == PERF_TYPE_RAW)
        type = w->pmus[1].of_package ? PERF_TYPE_RAW : w->pmus[1].type;
    for (int pmu = 1; pmu < SIM_PMUS; pmu++)
        if (w->pmus[pmu].counters && w->pmus[pmu].type == type)
            return pmu;
    return -ENOENT;
}

static bool has_cpus(const struct sim_pmu *pmu)
{
    for (int cpu = 0; cpu < SIM_CPUS; cpu++)
        if (w->contexts[cpu].online && &w->pmus[w->contexts[cpu].core] == pmu)
            return true;
    return false;
}

static int find_context(const struct sim_attr *attr, const struct sim_pmu *pmu)
{
    bool excludes = attr->exclude_user || attr->exclude_kernel || attr->exclude_guest;
    if (pmu->of_package && (attr->pid != -1 || attr->cgroup || excludes))
        return -EINVAL;
    if (pmu->host_only && !attr->exclude_guest)
        return -EOPNOTSUPP;
    /* Intel's driver checks a task's event on one of the PMU's CPUs, and says this if it has none. */
    if (attr->pid >= 0 && pmu != w->pmus && !has_cpus(pmu))
        return -ENOMEM;
    if (attr->pid == 0)
        return SIM_OWN_CPU;
    if (attr->pid > 0) {
        int task = kill(attr->pid, 0) && errno == ESRCH ? -1 : sim_task(w, attr->pid);
        return task < 0 ? -ESRCH : task;
    }
    if (attr->cpu < 0 || attr->cpu >= SIM_CPUS)
        return -EINVAL;
    const struct sim_context *cpu = &w->contexts[attr->cpu];
    if (!cpu->online)
        return -ENODEV;
    if (pmu->of_package)
        return cpu->package;
    return pmu == w->pmus || pmu == &w->pmus[cpu->core] ? attr->cpu : -ENOENT;
}

static void leave_group(int fd)
{
    EACH_MEMBER(w, event, w->events[fd].leader)
        if (event->sibling == fd)
            event->sibling = w->events[fd].sibling;
}

/* The group is checked against an empty PMU, whoever holds its counters. */
static int join_group(int fd, int leader_fd)
{
    struct sim_event *event = &w->events[fd], *leader = event_of(leader_fd), *last = leader;
    if (!leader)
        return -EBADF;
    int pmu = group_pmu(w, leader_fd);
    if (leader->leader != leader_fd || leader->context != event->context || event->attr.pinned ||
        leader->attr.inherit != event->attr.inherit || (pmu && event->pmu && pmu != event->pmu))
        return -EINVAL;
    if (leader->attr.cgroup != event->attr.cgroup)
        return -EINVAL;
    size_t size = 1;
    for (; last->sibling; size++)
        last = &w->events[last->sibling];
    if (3 + 2 * (size + 1) > READING_WORDS)
        return -E2BIG;
    last->sibling = fd;
    event->leader = leader_fd;
    event->unnoticed = leader->active && is_cpu_clock(leader) && !event->pmu && !is_cpu_clock(event);
    leader->moved |= event->pmu != 0;
    if (group_fits(w, leader_fd, &(struct usage){0}))
        return 0;
    last->sibling = 0;
    return -EINVAL;
}

static int open_event(const struct perf_event_attr *given, const struct sim_attr *attr, int leader)
{
    int pmu = find_pmu(attr);
    int context = pmu < 0 ? pmu : find_context(attr, &w->pmus[pmu]);
    if (context < 0)
        return context;
    if (w->pmus[pmu].fixed && is_topdown(attr) && (leader < 0 || w->events[leader].attr.config != SLOTS))
        return -EINVAL;
    int fd = take_descriptor();
    if (fd < 0)
        return fd;
    context_advance(w, context);
    int modes = SIM_USER * !attr->exclude_user | SIM_KERNEL * !attr->exclude_kernel;
    uint64_t id = ++w->serial;
    w->events[fd] = (struct sim_event){
        .attr = *attr, .pmu = pmu, .context = context, .leader = fd, .id = id, .rank = id,
        .rate = sim_rate(attr->type, attr->config, modes, context), .period = given->sample_period,
        .reads_group = given->read_format & PERF_FORMAT_GROUP};
    int error = leader < 0 ? 0 : join_group(fd, leader);
    if (error) {
        give_back(fd);
        return error;
    }
    w->events[fd].open = true;
    w->contexts[context].open++;
    if (leader < 0 && !given->disabled)
        group_switch(w, fd, true);
    if (w->events[w->events[fd].leader].on)
        context_schedule(w, context);
    return fd;
}

static int sim_open(const void *raw, int pid, int cpu, int leader, unsigned long flags)
{
    const struct perf_event_attr *given = raw;
    struct sim_attr attr = {given->type, given->config, given->config1, given->config2,
                            given->exclude_user, given->exclude_kernel, given->exclude_guest,
                            given->pinned, given->inherit, given->enable_on_exec, pid, cpu, 0, 0};
    struct stat folder;
    if (flags & PERF_FLAG_PID_CGROUP) {
        if (fstat(pid, &folder))
            return -1;
        attr.cgroup = folder.st_ino;
        attr.pid = -1;
    }
    while (__atomic_load_n(&w->stalling, __ATOMIC_RELAXED)) {
        __atomic_store_n(&w->stalled, true, __ATOMIC_RELAXED);
        usleep(1000);
    }
    int result = enter(SIM_OPEN);
    w->misuses += !(flags & PERF_FLAG_FD_CLOEXEC);
    if (!result)
        result = open_event(given, &attr, leader);
    attr.error = result < 0 ? -result : 0;
    w->log[w->logged++ % SIM_LOG] = attr;
    return (int)leave(result);
}

/* As in Linux, a close that fails has still closed the descriptor. */
static int sim_close(int fd)
{
    int result = enter(SIM_CLOSE);
    struct sim_event *event = event_of(fd);
    if (!event)
        return (int)leave(-EBADF);
    bool was_on = w->events[event->leader].on;
    if (event->leader == fd) {
        w->misuses += event->sibling || event->ring;
        group_dissolve(w, fd);
    } else {
        leave_group(fd);
    }
    event->open = false;
    w->contexts[event->context].open--;
    if (was_on)
        context_schedule(w, event->context);
    give_back(fd);
    return (int)leave(result);
}

size_t group_reading(struct sim_world *world, int leader, uint64_t *words)
{
    size_t size = 3;
    EACH_MEMBER(world, event, leader) {
        words[size++] = event->value;
        words[size++] = event->id;
    }
    words[0] = (size - 3) / 2;
    words[1] = world->events[leader].enabled;
    words[2] = world->events[leader].running;
    return size;
}

static long read_event(int fd, void *buffer, size_t size)
{
    const struct sim_event *event = event_of(fd);
    if (!event)
        return -EBADF;
    if (event->in_error)
        return 0;
    uint64_t words[READING_WORDS];
    memcpy(words, (uint64_t[]){event->value, event->enabled, event->running}, 24);
    size_t bytes = 8 * (event->reads_group ? group_reading(w, event->leader, words) : 3);
    if (bytes > size)
        return -ENOSPC;
    memcpy(buffer, words, bytes);
    return (long)bytes;
}

static long sim_read(int fd, void *buffer, size_t size)
{
    int error = enter(SIM_READ);
    return leave(error ? error : read_event(fd, buffer, size));
}

/* Enabling a software event reschedules the software groups of its context. */
static void notice_members(int context)
{
    for (int fd = w->contexts[context].first; fd; fd = w->events[fd].next)
        EACH_MEMBER(w, event, fd)
            event->unnoticed = false;
}

static int control(int fd, unsigned long request, uint64_t *argument)
{
    struct sim_event *event = event_of(fd);
    if (!event)
        return -EBADF;
    switch (request) {
    case PERF_EVENT_IOC_ID:
        *argument = event->id;
        return 0;
    case PERF_EVENT_IOC_PERIOD:
        if (!event->period || !*argument || *argument >> 63)
            return -EINVAL;
        event->period = *argument;
        event->sample_at = now_ns() + *argument;
        return 0;
    case PERF_EVENT_IOC_ENABLE:
    case PERF_EVENT_IOC_DISABLE:
        if (event->leader != fd)
            break;
        event->in_error &= request == PERF_EVENT_IOC_DISABLE;
        group_switch(w, fd, request == PERF_EVENT_IOC_ENABLE);
        if (event->on && is_cpu_clock(event))
            notice_members(event->context);
        context_schedule(w, event->context);
        return 0;
    }
    w->misuses++; /* or something that the simulator has yet to learn */
    return -ENOTTY;
}

static int sim_ioctl(int fd, unsigned long request, void *argument)
{
    int error = enter(SIM_IOCTL);
    return (int)leave(error ? error : control(fd, request, argument));
}

static int map_ring(int fd, size_t size)
{
    struct sim_event *event = event_of(fd);
    size_t page_size = (size_t)sysconf(_SC_PAGESIZE), data = size - page_size;
    if (!event || event->ring || size > SIM_RING_BYTES || !data || data & (data - 1))
        return -EINVAL;
    for (int ring = 1; ring < SIM_RINGS; ring++)
        if (!w->rings[ring].fd) {
            w->rings[ring] = (struct sim_ring){.fd = fd};
            *ring_page(w, ring) = (struct perf_event_mmap_page){.data_offset = page_size,
                                                                .data_size = data};
            return event->ring = ring;
        }
    return -EPERM;
}

static void *sim_map(int fd, size_t size)
{
    int error = enter(SIM_MAP);
    long ring = leave(error ? error : map_ring(fd, size));
    return ring < 0 ? NULL : ring_page(w, (int)ring);
}

static void sim_unmap(void *address, size_t size)
{
    (void)size;
    sim_lock(w);
    struct sim_ring *ring = &w->rings[((char *)address - (char *)ring_page(w, 0)) / SIM_RING_BYTES];
    w->misuses += !ring->fd;
    w->events[ring->fd].ring = 0;
    ring->fd = 0;
    sim_unlock(w);
}

int sim_install(int memory, void *kernel)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL); /* a killed test must not leave 256 threads rotating */
    if (!(w = world_map(memory)) || (blank = memfd_create("counter", MFD_CLOEXEC)) < 0)
        return -1;
    sim_lock(w);
    sim_forget_daemon(w);
    sim_unlock(w);
    *(struct pmc_kernel *)kernel =
        (struct pmc_kernel){sim_open, sim_close, sim_read, sim_ioctl, sim_map, sim_unmap};
    return w->paper ? SIM_FDS : 0;
}
