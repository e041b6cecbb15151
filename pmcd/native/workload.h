/* Small workloads whose behaviour is known, for `pmcctl doctor --verify`. Each takes `steps`. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A step is two instructions, of which one is a branch. False where the CPU is not known. */
bool pmc_work_loop(uint64_t steps);
/* A step has one branch that goes either way at random. */
void pmc_work_guess(uint64_t steps);

/* `count` places, a power of two, that are `stride` bytes apart and visited in a scattered order.
 * With `code`, each holds a function that returns at once. NULL on failure. */
struct pmc_places *pmc_places_create(size_t count, size_t stride, bool code);
void pmc_places_destroy(struct pmc_places *);
/* A step is one load, whose address the last one gave; or one call. */
void pmc_places_visit(struct pmc_places *, uint64_t steps);
