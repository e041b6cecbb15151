/* work ADDRESS [ORDER...]: does a known amount of work.
 *
 * It maps a page at ADDRESS, whose 8-byte words are for breakpoints to watch. Orders come from the
 * arguments or, if there are none, from standard input, and then each is answered with a line.
 *
 *   cpu C          move to CPU C
 *   write W N      write N times to word W
 *   rounds K N     write N times to each of the first K words, in turn
 *   steady K MS    go on with such rounds, at an even pace, for MS ms; the answer is how many
 *   fault N        touch N fresh pages
 *   threads T N    T new threads each write N times to word 0, and end
 *   forks T N      the same with T child processes
 *   park T         start T threads that wait; the answer is the last one's id
 *   wake N         each parked thread writes N times to word 0
 *   churn MS       start a short-lived thread every MS ms, from now on
 *   sleep MS, exit STATUS
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { MAX_THREADS = 4096, STACK = 256 * 1024 };

static volatile long *words;
static long parked, wake_writes, last_tid;
static sem_t wakes[MAX_THREADS], done;

static void require(int condition, const char *what)
{
    if (!condition) {
        perror(what);
        exit(99);
    }
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void *write_first(void *count)
{
    for (long i = 0; i < (long)count; i++)
        words[0] = i;
    return NULL;
}

static void *park(void *index)
{
    last_tid = gettid();
    for (;;) {
        sem_post(&done);
        sem_wait(&wakes[(long)index]);
        write_first((void *)wake_writes);
    }
    return NULL;
}

static pthread_t spawn(void *(*function)(void *), long argument)
{
    pthread_attr_t attr;
    pthread_t thread;
    pthread_attr_init(&attr);
    pthread_attr_setstacksize(&attr, STACK);
    require(!pthread_create(&thread, &attr, function, (void *)argument), "pthread_create");
    return thread;
}

static void *churn(void *milliseconds)
{
    for (;;) {
        pthread_join(spawn(write_first, 0), NULL);
        usleep((useconds_t)((long)milliseconds * 1000));
    }
    return NULL;
}

static void round_of(long count)
{
    for (long word = 0; word < count; word++)
        words[word] = word;
}

static long steady(long count, long milliseconds)
{
    long rounds = 0;
    for (double start = now(); now() < start + (double)milliseconds / 1e3; rounds++) {
        round_of(count);
        /* A watched write takes microseconds, so the clock sets the pace, and not the writes. */
        while (now() < start + (double)(rounds + 1) * 100e-6)
            ;
    }
    return rounds;
}

static void fault(long pages)
{
    size_t page = (size_t)getpagesize(), size = (size_t)pages * page;
    volatile char *memory = mmap(NULL, size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(memory != MAP_FAILED, "mmap");
    madvise((void *)memory, size, MADV_NOHUGEPAGE);
    for (size_t at = 0; at < size; at += page)
        memory[at] = 1;
    munmap((void *)memory, size);
}

static long obey(const char *line)
{
    char verb[16] = "";
    long a = 0, b = 0;
    sscanf(line, "%15s %ld %ld", verb, &a, &b);
    if (!strcmp(verb, "cpu")) {
        cpu_set_t set;
        CPU_ZERO(&set);
        CPU_SET((size_t)a, &set);
        require(!sched_setaffinity(0, sizeof set, &set), "sched_setaffinity");
    } else if (!strcmp(verb, "write")) {
        for (long i = 0; i < b; i++)
            words[a] = i;
    } else if (!strcmp(verb, "rounds")) {
        for (long i = 0; i < b; i++)
            round_of(a);
    } else if (!strcmp(verb, "steady")) {
        return steady(a, b);
    } else if (!strcmp(verb, "fault")) {
        fault(a);
    } else if (!strcmp(verb, "threads")) {
        static pthread_t threads[MAX_THREADS];
        for (long i = 0; i < a; i++)
            threads[i] = spawn(write_first, b);
        for (long i = 0; i < a; i++)
            pthread_join(threads[i], NULL);
    } else if (!strcmp(verb, "forks")) {
        for (long i = 0; i < a; i++)
            if (!fork())
                _exit(write_first((void *)b) != NULL);
        while (wait(NULL) > 0)
            ;
    } else if (!strcmp(verb, "park")) {
        for (long i = 0; i < a; i++, parked++) {
            sem_init(&wakes[parked], 0, 0);
            spawn(park, parked);
            sem_wait(&done);
        }
        return last_tid;
    } else if (!strcmp(verb, "wake")) {
        wake_writes = a;
        for (long i = 0; i < parked; i++)
            sem_post(&wakes[i]);
        for (long i = 0; i < parked; i++)
            sem_wait(&done);
    } else if (!strcmp(verb, "churn")) {
        spawn(churn, a);
    } else if (!strcmp(verb, "sleep")) {
        usleep((useconds_t)(a * 1000));
    } else {
        require(!strcmp(verb, "exit"), line);
        exit((int)a);
    }
    return 0;
}

int main(int argc, char **argv)
{
    require(argc > 1, "usage: work ADDRESS [ORDER...]");
    int flags = MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE | MAP_POPULATE;
    void *address = (void *)strtoul(argv[1], NULL, 0);
    words = mmap(address, (size_t)getpagesize(), PROT_READ | PROT_WRITE, flags, -1, 0);
    require(words == address, "mmap");
    sem_init(&done, 0, 0);
    for (int i = 2; i < argc; i++)
        obey(argv[i]);
    for (char line[80]; argc == 2 && fgets(line, sizeof line, stdin);) {
        printf("%ld\n", obey(line));
        fflush(stdout);
    }
    return 0;
}
