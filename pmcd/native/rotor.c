/* Rotation: gives the PMU to one turn of groups after another. */
#include "internal.h"

struct pmc_rotor *pmc_rotor_create(struct pmc_lane *lane, uint32_t turns, uint64_t mean_slice,
                                   uint64_t seed, struct pmc_cell *cycles,
                                   struct pmc_cell *instructions)
{
    struct pmc_rotor *rotor = malloc(sizeof *rotor);
    if (!rotor)
        return NULL;
    *rotor = (struct pmc_rotor){.lane = lane, .count = turns, .mean_slice = mean_slice,
                                .random = seed, .cycles.cell = cycles,
                                .instructions.cell = instructions,
                                .turns = calloc(turns, sizeof *rotor->turns),
                                .shares = calloc(turns, sizeof *rotor->shares)};
    if (rotor->turns && rotor->shares)
        return rotor;
    rotor->count = 0;
    pmc_rotor_destroy(rotor);
    return NULL;
}

static void end_turn(struct pmc_rotor *rotor)
{
    struct pmc_turn *turn = &rotor->turns[rotor->current];
    for (uint32_t i = 0; i < turn->count; i++)
        group_disable(turn->groups[i]);
    rotor_refer(rotor, now_ns());
    for (uint32_t i = 0; i < turn->count; i++)
        group_release(turn->groups[i]);
}

/* Makes `owner` the rotor of every group and cell in the turns. */
static void hand_over(struct pmc_rotor *rotor, struct pmc_rotor *owner)
{
    uint64_t since = now_ns();
    for (struct pmc_turn *turn = rotor->turns; turn < rotor->turns + rotor->count; turn++)
        for (uint32_t i = 0; i < turn->count; i++) {
            struct pmc_group *group = turn->groups[i];
            group->rotor = owner;
            for (uint32_t j = 0; j < group->size; j++) {
                struct pmc_cell *cell = group->members[j].cell;
                cell_set_idle(cell, group->fault ? PMC_LOST : PMC_WAITING, since);
                cell->rotor = owner;
                cell->seen = (struct pmc_references){rotor->cycles.total, rotor->instructions.total};
            }
        }
}

void pmc_rotor_destroy(struct pmc_rotor *rotor)
{
    if (rotor->started) {
        worker_lock(rotor->lane->worker);
        end_turn(rotor);
        hand_over(rotor, NULL);
        LIST_REMOVE(rotor, in_worker);
        worker_unlock(rotor->lane->worker);
    }
    for (uint32_t i = 0; i < rotor->count; i++)
        free(rotor->turns[i].groups);
    free(rotor->turns);
    free(rotor->shares);
    free(rotor);
}

int pmc_rotor_set_turn(struct pmc_rotor *rotor, uint32_t turn, double weight,
                       struct pmc_group *const *groups, uint32_t count)
{
    struct pmc_group **copy = calloc(count, sizeof *copy);
    if (!copy)
        return -ENOMEM;
    rotor->turns[turn] = (struct pmc_turn){memcpy(copy, groups, count * sizeof *copy), count};
    rotor->shares[turn].weight = weight;
    return 0;
}

static void follow(struct pmc_reference *reference, uint64_t since)
{
    struct pmc_cell *cell = reference->cell;
    if (!cell)
        return;
    cell_sync(cell, since);
    double counted = (double)(cell->raw - reference->raw);
    if (cell->running > reference->running)
        reference->rate = counted / (double)(cell->running - reference->running);
    reference->total += counted + reference->rate * (double)(cell->off - reference->off);
    reference->raw = cell->raw;
    reference->running = cell->running;
    reference->off = cell->off;
}

void rotor_refer(struct pmc_rotor *rotor, uint64_t since)
{
    follow(&rotor->cycles, since);
    follow(&rotor->instructions, since);
}

static void begin_turn(struct pmc_rotor *rotor, uint32_t next, uint64_t since)
{
    struct pmc_turn *turn = &rotor->turns[rotor->current = next];
    for (uint32_t i = 0; i < turn->count; i++)
        for (uint32_t j = 0; j < turn->groups[i]->size; j++)
            cell_wait(turn->groups[i]->members[j].cell, since);
    for (uint32_t i = 0; i < turn->count; i++) {
        group_enable(turn->groups[i]);
        group_bind(turn->groups[i]);
    }
}

static struct pmc_slice next_slice(struct pmc_rotor *rotor)
{
    struct pmc_slice slice =
        pmc_schedule_next(rotor->shares, rotor->count, rotor->mean_slice, &rotor->random);
    rotor->switch_at = now_ns() + slice.ns;
    return slice;
}

int pmc_rotor_start(struct pmc_rotor *rotor, uint32_t first_turn)
{
    struct pmc_worker *worker = rotor->lane->worker;
    worker_lock(worker);
    int error = worker_wake(worker);
    if (!error) {
        uint64_t since = now_ns();
        rotor_refer(rotor, since);
        hand_over(rotor, rotor);
        rotor->clock_at_switch = lane_clock(rotor->lane, since);
        begin_turn(rotor, first_turn, since);
        rotor->switch_at = now_ns() + rotor->mean_slice / 2;
        rotor->started = true;
        LIST_INSERT_HEAD(&worker->rotors, rotor, in_worker);
    }
    worker_unlock(worker);
    return error;
}

uint64_t rotor_serve(struct pmc_rotor *rotor, uint64_t now)
{
    if (now < rotor->switch_at)
        return rotor->switch_at;
    /* A turn lasts until its target has run in it. So nothing is enabled before an exec, and a
     * sleeping process costs no switches. */
    uint64_t clock = lane_clock(rotor->lane, now);
    if (clock == rotor->clock_at_switch)
        return rotor->switch_at = now + rotor->mean_slice;
    rotor->clock_at_switch = clock;
    struct pmc_slice slice = next_slice(rotor);
    if (slice.turn != rotor->current) {
        end_turn(rotor);
        begin_turn(rotor, slice.turn, now);
    }
    return rotor->switch_at;
}
