/* spin CPU MS: keeps a CPU busy, and prints the nanoseconds that were taken from it.
 *
 * Every interruption shows as a step in the clock, so interrupts count as well as other processes.
 */
#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { LEAST_STEP = 400 }; /* several turns of the loop, and less than any interrupt */

static long long now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET((size_t)atoi(argv[1]), &set);
    if (sched_setaffinity(0, sizeof set, &set))
        return 1;
    long long settled = now() + 100000000, taken = 0, last;
    while ((last = now()) < settled) /* until its siblings have started */
        ;
    for (long long end = last + atoll(argv[2]) * 1000000, time; last < end; last = time)
        if ((time = now()) - last > LEAST_STEP)
            taken += time - last;
    printf("%lld\n", taken);
    return 0;
}
