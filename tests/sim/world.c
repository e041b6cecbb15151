/* The shared memory, and the things that happen to the machine. */
#include "internal.h"

struct sim_world *world_map(int memory)
{
    void *address = mmap(NULL, WORLD_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
    return address == MAP_FAILED ? NULL : address;
}

struct sim_world *sim_create(int memory)
{
    struct sim_world *w = ftruncate(memory, WORLD_BYTES) ? NULL : world_map(memory);
    if (!w)
        return NULL;
    _Static_assert(sizeof(pthread_mutex_t) <= sizeof w->lock, "the lock fits");
    pthread_mutexattr_t attr;
    pthread_mutexattr_init(&attr);
    pthread_mutexattr_setpshared(&attr, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attr, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init((pthread_mutex_t *)w->lock, &attr);
    w->speed = w->core_factor = 1;
    w->rotation_ns = 4000000;
    for (int i = 0; i < SIM_CONTEXTS; i++)
        w->contexts[i] = (struct sim_context){.online = i >= SIM_OWN_CPU, .partner = -1,
                                              .now = now_ns()};
    pthread_t timer;
    if (pthread_create(&timer, NULL, ring_timer, w))
        return NULL;
    w->timer = timer;
    return w;
}

void sim_destroy(struct sim_world *w)
{
    sim_lock(w);
    w->stopping = true;
    sim_unlock(w);
    pthread_join(w->timer, NULL);
    munmap(w, WORLD_BYTES);
}

void sim_lock(struct sim_world *w)
{
    if (pthread_mutex_lock((pthread_mutex_t *)w->lock) == EOWNERDEAD) {
        sim_forget_daemon(w);
        pthread_mutex_consistent((pthread_mutex_t *)w->lock);
    }
}

void sim_unlock(struct sim_world *w) { pthread_mutex_unlock((pthread_mutex_t *)w->lock); }

void sim_forget_daemon(struct sim_world *w)
{
    memset(w->events, 0, (size_t)(w->last_fd + 1) * sizeof *w->events);
    w->last_fd = w->spare_fd = 0;
    memset(w->rings, 0, sizeof w->rings);
    for (struct sim_context *c = w->contexts; c < w->contexts + SIM_CONTEXTS; c++)
        c->first = c->open = c->contended = 0;
}

/* It differs among events, modes and CPUs, so that a count credited to the wrong one shows. */
uint64_t sim_rate(uint32_t type, uint64_t config, int modes, int context)
{
    if (type == PERF_TYPE_SOFTWARE && config == PERF_COUNT_SW_DUMMY)
        return 0;
    return (1 + (config + 31 * type) % 509) * (uint64_t)modes * (context < SIM_CPUS ? 1 + context % 3 : 1);
}

void sim_add(struct sim_world *w, int context, uint32_t type, uint64_t config, uint64_t count)
{
    for (int fd = w->contexts[context].first; fd; fd = w->events[fd].next)
        if (w->events[fd].active && !w->events[fd].throttled)
            EACH_MEMBER(w, event, fd)
                if (event->attr.type == type && event->attr.config == config && !event->unnoticed)
                    event_add(w, event, count);
}

void sim_switch_cgroup(struct sim_world *w, int cpu, uint64_t cgroup)
{
    struct sim_context *host = &w->contexts[cpu];
    for (int fd = host->first; fd; fd = w->events[fd].next) {
        const struct sim_event *leader = &w->events[fd];
        if (host->cgroup && leader->attr.cgroup == host->cgroup && (leader->moved || leader->pmu))
            EACH_MEMBER(w, event, fd)
                event->enabled += w->switch_skew_ns;
    }
    if (cgroup == w->stale_cgroup)
        w->stale_cgroup = 0;
    host->cgroup = cgroup;
    sim_schedule(w, cpu);
}

void sim_unplug(struct sim_world *w, int cpu)
{
    w->contexts[cpu].online = false;
    for (int fd = 1; fd <= w->last_fd; fd++) {
        struct sim_event *event = &w->events[fd];
        if (event->open && event->context == cpu) {
            event->unplugged = true;
            if (event->leader == fd)
                group_dissolve(w, fd);
        }
    }
}

/* A task sleeps until it is given a CPU. */
int sim_task(struct sim_world *w, int pid)
{
    for (int i = SIM_TASK; i < SIM_CONTEXTS; i++) {
        if (!w->contexts[i].pid)
            w->contexts[i].pid = pid;
        if (w->contexts[i].pid == pid)
            return i;
    }
    return -1;
}

void sim_exec(struct sim_world *w, int task)
{
    for (int fd = 1; fd <= w->last_fd; fd++) {
        struct sim_event *event = &w->events[fd];
        if (event->open && event->context == task && event->leader == fd && event->attr.on_exec) {
            event->attr.on_exec = false;
            group_switch(w, fd, true);
        }
    }
    context_schedule(w, task);
}
