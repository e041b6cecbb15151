#define _GNU_SOURCE
#include "workload.h"

#include <stdlib.h>
#include <sys/mman.h>

#if defined(__x86_64__) || defined(__i386__)
#define LOOP "1: dec %0; jnz 1b"
#define RETURN 0xc3c3c3c3
#elif defined(__aarch64__)
#define LOOP "1: subs %0, %0, 1; b.ne 1b"
#define RETURN 0xd65f03c0
#elif defined(__powerpc64__) && _CALL_ELF == 2
#define LOOP "1: addic. %0, %0, -1; bne 1b"
#define RETURN 0x4e800020
#else
#define RETURN 0
#endif

struct pmc_places {
    char *memory;
    size_t count, stride;
    bool code;
    size_t at; /* a later visit carries on from here, so that it finds nothing cached by chance */
};

bool pmc_work_loop(uint64_t steps)
{
#ifdef LOOP
    unsigned long left = (unsigned long)steps;
    if (left)
        __asm__ volatile(LOOP : "+r"(left) : : "cc");
    return true;
#else
    (void)steps;
    return false;
#endif
}

void pmc_work_guess(uint64_t steps)
{
    for (uint64_t state = 1; steps; steps--) {
        state = state * UINT64_C(6364136223846793005) + 1;
        if (state >> 63)
            __asm__ volatile("nop"); /* the compiler cannot do this without a branch */
    }
}

/* It comes to every place before it repeats, in steps that no prefetcher follows. */
static size_t next_place(size_t place, size_t count)
{
    return (place * 1103515245 + 12345) & (count - 1);
}

struct pmc_places *pmc_places_create(size_t count, size_t stride, bool code)
{
    size_t size = count * stride;
    struct pmc_places *places = code && !RETURN ? NULL : malloc(sizeof *places);
    if (!places)
        return NULL;
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
        free(places);
        return NULL;
    }
    *places = (struct pmc_places){memory, count, stride, code, 0};
    madvise(memory, size, MADV_NOHUGEPAGE); /* huge pages would spare the TLB */
    for (size_t place = 0; place < count; place++) {
        if (code)
            *(uint32_t *)(memory + place * stride) = RETURN;
        else
            *(char **)(memory + place * stride) = memory + next_place(place, count) * stride;
    }
    if (code) {
        __builtin___clear_cache(memory, memory + size);
        if (mprotect(memory, size, PROT_READ | PROT_EXEC)) {
            pmc_places_destroy(places);
            return NULL;
        }
    }
    return places;
}

void pmc_places_destroy(struct pmc_places *places)
{
    munmap(places->memory, places->count * places->stride);
    free(places);
}

void pmc_places_visit(struct pmc_places *places, uint64_t steps)
{
    char *const memory = places->memory;
    const size_t count = places->count, stride = places->stride;
    size_t at = places->at;
    if (places->code) {
        for (; steps; steps--, at = next_place(at, count))
            ((void (*)(void))(memory + at * stride))();
    } else {
        char *place = memory + at * stride;
        for (; steps; steps--)
            place = *(char *volatile *)place;
        at = (size_t)(place - memory) / stride;
    }
    places->at = at;
}
