/* A thread for each CPU, so that no CPU's cost or delay depends on another's. It rotates groups,
 * makes deadline reads and tends rings, and sleeps without a timer when there are none. */
#include "internal.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MAX_CPUS = 8192, STACK_BYTES = 512 * 1024 };
#define SET_SIZE CPU_ALLOC_SIZE(MAX_CPUS)
#define OVERDUE (30 * MILLISECOND) /* well beyond a fair scheduler's delay */
#define EXILE (5 * SECOND)
#define LOCK_PATIENCE (5 * MILLISECOND)
#define CHEAP (100 * MICROSECOND)
#define REST 20 /* times as long as a dearer pass took */
#define BEAT_LEAD (150 * MICROSECOND)

struct pmc_worker *pmc_worker_create(int cpu, int alarm)
{
    struct pmc_worker *worker = calloc(1, sizeof *worker);
    if (!worker || !(worker->anywhere = CPU_ALLOC(MAX_CPUS))) {
        free(worker);
        return NULL;
    }
    CPU_ZERO_S(SET_SIZE, worker->anywhere);
    sched_getaffinity(getpid(), SET_SIZE, worker->anywhere);
    worker->cpu = cpu;
    worker->alarm = alarm;
    worker->wake_at = NEVER;
    worker->beat_lead = BEAT_LEAD;
    pthread_mutex_init(&worker->lock, NULL);
    pthread_condattr_t attr;
    pthread_condattr_init(&attr);
    pthread_condattr_setclock(&attr, CLOCK_MONOTONIC);
    pthread_cond_init(&worker->changed, &attr);
    pthread_condattr_destroy(&attr);
    return worker;
}

static void exile(struct pmc_worker *worker)
{
    if (worker->cpu < 0 || !worker->started)
        return;
    worker->moved_at = now_ns(); /* first, or the thread could run at once and go back */
    /* Its own CPU is left out first, or the scheduler would let it wait there. */
    uint64_t words[SET_SIZE / 8];
    cpu_set_t *elsewhere = memcpy(words, worker->anywhere, SET_SIZE);
    CPU_CLR_S((size_t)worker->cpu, SET_SIZE, elsewhere);
    pthread_setaffinity_np(worker->thread, SET_SIZE, elsewhere);
}

void pmc_worker_destroy(struct pmc_worker *worker)
{
    worker_lock(worker);
    worker->stopping = true;
    pthread_cond_signal(&worker->changed);
    worker_unlock(worker);
    exile(worker);
    if (worker->started)
        pthread_join(worker->thread, NULL);
    pthread_cond_destroy(&worker->changed);
    pthread_mutex_destroy(&worker->lock);
    CPU_FREE(worker->anywhere);
    free(worker);
}

void pmc_worker_rescue(struct pmc_worker *worker)
{
    /* Again if need be: it may have been on its way home at the last rescue. */
    if (excess(now_ns(), max_u64(worker->wake_at, worker->moved_at)) > OVERDUE)
        exile(worker);
}

void pmc_worker_guard(struct pmc_worker *worker, struct pmc_worker *other)
{
    worker_lock(worker);
    worker->guarded = other;
    worker_unlock(worker);
}

/* A real-time task may have preempted the thread while it held the lock. */
void worker_lock(struct pmc_worker *worker)
{
    if (!pthread_mutex_trylock(&worker->lock))
        return;
    for (;;) {
        struct timespec until = as_timespec(clock_ns(CLOCK_REALTIME) + LOCK_PATIENCE);
        if (!pthread_mutex_timedlock(&worker->lock, &until))
            return;
        pmc_worker_rescue(worker);
    }
}

void worker_unlock(struct pmc_worker *worker) { pthread_mutex_unlock(&worker->lock); }

void pmc_worker_check(struct pmc_worker *worker, uint64_t since)
{
    worker_lock(worker);
    struct pmc_group *group;
    LIST_FOREACH(group, &worker->groups, in_worker)
        if (group->on)
            group_sync(group, since);
    worker_unlock(worker);
}

void pmc_worker_publish(struct pmc_worker *worker)
{
    worker_lock(worker);
    uint64_t since = now_ns(), cycles = pmc_cycles();
    struct pmc_section *section;
    LIST_FOREACH(section, &worker->published, in_worker) {
        section_capture(section, since, section->view->published);
        section->view->published_cycles = cycles;
    }
    worker_unlock(worker);
}

/* Goes back to its own CPU when it is not there: at first, after hotplug and after an exile. */
static bool go_home(struct pmc_worker *worker, uint64_t now)
{
    if (worker->cpu < 0 || (worker->moved_at && now < worker->moved_at + EXILE))
        return false;
    if (worker->moved_at || sched_getcpu() != worker->cpu || !worker->pinned) {
        uint64_t words[SET_SIZE / 8] = {0};
        CPU_SET_S((size_t)worker->cpu, SET_SIZE, (cpu_set_t *)words);
        worker->moved_at = 0;
        worker_unlock(worker);
        worker->pinned = !sched_setaffinity(0, SET_SIZE, (cpu_set_t *)words);
        pthread_mutex_lock(&worker->lock);
        if (!worker->pinned)
            worker->moved_at = now;
    }
    return !worker->moved_at;
}

/* The kernel throttles a leader after so many samples between two scheduler ticks, and an idle
 * CPU has no scheduler ticks. Being awake across one's moment makes it happen. Returns when to
 * come back. */
static uint64_t beat(struct pmc_worker *worker)
{
    uint64_t patience = NEVER;
    struct pmc_group *group;
    LIST_FOREACH(group, &worker->rings, in_rings)
        if (group->ring.ticking)
            patience = min_u64(patience, ring_patience(group));
    if (patience == NEVER)
        return NEVER;
    struct timespec resolution;
    clock_getres(CLOCK_MONOTONIC_COARSE, &resolution);
    uint64_t jiffy = (uint64_t)resolution.tv_nsec, now = now_ns();
    uint64_t earliest = worker->beat_at + excess(patience, jiffy);
    uint64_t tick = next_boundary(0, jiffy, max_u64(now, earliest));
    if (now + worker->beat_lead < tick) {
        if (worker->beat_aim && now > worker->beat_aim) /* overslept: aim earlier */
            worker->beat_lead = min_u64(2 * worker->beat_lead, jiffy);
        worker->beat_aim = tick;
        if (now + worker->beat_lead < tick)
            return tick - worker->beat_lead;
    }
    worker_unlock(worker);
    while (now_ns() < tick + 10 * MICROSECOND)
        ;
    pthread_mutex_lock(&worker->lock);
    worker->beat_at = tick;
    worker->beat_aim = 0;
    worker->beat_lead = max_u64(BEAT_LEAD, worker->beat_lead / 2);
    LIST_FOREACH(group, &worker->rings, in_rings)
        ring_drain(group, NULL);
    return 0;
}

static uint64_t serve(struct pmc_worker *worker)
{
    uint64_t now = now_ns(), due = NEVER;
    bool local = go_home(worker, now);
    if (worker->guarded)
        pmc_worker_rescue(worker->guarded);
    struct pmc_group *group;
    LIST_FOREACH(group, &worker->rings, in_rings)
        due = min_u64(due, ring_serve(group, local));
    struct pmc_tap *tap;
    LIST_FOREACH(tap, &worker->taps, in_worker)
        due = min_u64(due, tap_serve(tap, now));
    struct pmc_rotor *rotor;
    LIST_FOREACH(rotor, &worker->rotors, in_worker)
        due = min_u64(due, rotor_serve(rotor, now));
    return min_u64(due, beat(worker));
}

/* Since Linux 6.12 a thread that asks for a short slice preempts a busy CPU at once. */
static void ask_for_short_slices(void)
{
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime, deadline, period;
    } attr = {0};
    if (syscall(SYS_sched_getattr, 0, &attr, sizeof attr, 0) || attr.policy != SCHED_OTHER)
        return;
    attr.runtime = 100 * MICROSECOND;
    syscall(SYS_sched_setattr, 0, &attr, 0);
}

static void *run(void *argument)
{
    struct pmc_worker *worker = argument;
    prctl(PR_SET_NAME, "pmc-loop");
    prctl(PR_SET_TIMERSLACK, 1);
    ask_for_short_slices();
    pthread_mutex_lock(&worker->lock);
    while (!worker->stopping) {
        worker->dirty = false;
        uint64_t began = worker->cpu < 0 ? clock_ns(CLOCK_THREAD_CPUTIME_ID) : 0;
        uint64_t due = serve(worker);
        /* A read walks every thread and child, of which a user can make any number. */
        uint64_t spent = began ? clock_ns(CLOCK_THREAD_CPUTIME_ID) - began : 0;
        if (spent > CHEAP)
            due = max_u64(due, worker->rests_until = now_ns() + REST * spent);
        if (!due || worker->dirty || worker->stopping)
            continue;
        worker->wake_at = due;
        struct timespec until = as_timespec(due);
        if (due == NEVER)
            pthread_cond_wait(&worker->changed, &worker->lock);
        else
            pthread_cond_timedwait(&worker->changed, &worker->lock, &until);
        worker->wake_at = now_ns();
    }
    worker_unlock(worker);
    return NULL;
}

int start_thread(pthread_t *thread, void *(*function)(void *), void *argument)
{
    pthread_attr_t attr;
    pthread_attr_init(&attr);
    pthread_attr_setstacksize(&attr, STACK_BYTES);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(thread, &attr, function, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attr);
    return -error;
}

int worker_wake(struct pmc_worker *worker)
{
    worker->dirty = true;
    worker->wake_at = min_u64(worker->wake_at, now_ns());
    if (worker->started)
        return -pthread_cond_signal(&worker->changed);
    int error = start_thread(&worker->thread, run, worker);
    worker->started = !error;
    return error;
}
