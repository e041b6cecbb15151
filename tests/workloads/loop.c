/* loop N: run exactly 2 * N user instructions more than `loop 0` does, and print nothing.
 *
 * Parsing costs a few instructions per digit, so pad N with zeros to compare runs to the unit.
 */
#include <stdint.h>
#include <stdio.h>
#include <string.h>

/* Two instructions per iteration. */
static void loop(uint64_t iterations)
{
#if defined(__x86_64__)
    __asm__ volatile("1: dec %0; jnz 1b" : "+r"(iterations) : : "cc");
#elif defined(__aarch64__)
    __asm__ volatile("1: subs %0, %0, 1; b.ne 1b" : "+r"(iterations) : : "cc");
#elif defined(__powerpc64__)
    __asm__ volatile("mtctr %0; 1: nop; bdnz 1b" : : "r"(iterations) : "ctr");
#else
#error "no loop of known length for this architecture"
#endif
}

static int usage(void)
{
    fputs("usage: loop ITERATIONS\n", stderr);
    return 2;
}

int main(int argc, char **argv)
{
    uint64_t iterations = 0;

    if (argc != 2 || !argv[1][0] || strlen(argv[1]) > 19)
        return usage();
    /* Unlike strtoull, this takes the same path for every digit. */
    for (const char *digit = argv[1]; *digit; digit++) {
        if (*digit < '0' || *digit > '9')
            return usage();
        iterations = iterations * 10 + (uint64_t)(*digit - '0');
    }
    /* The loop tests its count last, so it cannot run zero times. */
    loop(iterations + 1);
    return 0;
}
