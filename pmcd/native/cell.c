/* Lanes and cells: where deltas become totals. Every moment of a cell is running, off or lost. */
#include "internal.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct pmc_lane *pmc_lane_create(struct pmc_worker *worker, bool steady, int cpu, const char *online)
{
    struct pmc_lane *lane = malloc(sizeof *lane);
    if (lane)
        *lane = (struct pmc_lane){.worker = worker, .steady = steady, .cpu = cpu, .online = online};
    return lane;
}

void pmc_lane_destroy(struct pmc_lane *lane) { free(lane); }

void pmc_lane_set_clock(struct pmc_lane *lane, struct pmc_cell *clock)
{
    worker_lock(lane->worker);
    lane->clock = clock;
    worker_unlock(lane->worker);
}

uint64_t lane_clock(struct pmc_lane *lane, uint64_t since)
{
    if (!lane->clock)
        return 0;
    if (lane->clock->group)
        group_sync(lane->clock->group, since);
    return lane->clock->running + lane->clock->off;
}

struct pmc_cell *pmc_cell_create(struct pmc_lane *lane, bool estimated, bool level)
{
    struct pmc_cell *cell = malloc(sizeof *cell);
    if (cell)
        *cell = (struct pmc_cell){.lane = lane, .idle = PMC_LOST, .estimated = estimated,
                                  .level = level, .stamp = now_ns()};
    return cell;
}

void pmc_cell_destroy(struct pmc_cell *cell) { free(cell); }

/* What the references counted since the cell's last delta. */
static struct pmc_references take_references(struct pmc_cell *cell)
{
    if (!cell->rotor)
        return (struct pmc_references){0};
    struct pmc_references before = cell->seen;
    cell->seen = (struct pmc_references){cell->rotor->cycles.total, cell->rotor->instructions.total};
    return (struct pmc_references){cell->seen.cycles - before.cycles,
                                   cell->seen.instructions - before.instructions};
}

static struct pmc_span part_of(struct pmc_references whole, uint64_t ns, uint64_t whole_ns)
{
    double share = (double)ns / (double)whole_ns;
    return (struct pmc_span){(double)ns, whole.cycles * share, whole.instructions * share};
}

/* Where the kernel multiplexed, the order is unknown: the running part is put in the middle. */
static void teach(struct pmc_estimator *estimator, struct pmc_delta delta,
                  struct pmc_references references, uint64_t elapsed)
{
    uint64_t after = delta.running ? delta.off / 2 : 0, before = delta.off - after;
    if (before)
        pmc_estimator_miss(estimator, part_of(references, before, elapsed));
    if (delta.running)
        pmc_estimator_observe(estimator, delta.count, part_of(references, delta.running, elapsed));
    if (after)
        pmc_estimator_miss(estimator, part_of(references, after, elapsed));
}

void cell_credit(struct pmc_cell *cell, struct pmc_delta delta)
{
    uint64_t elapsed = delta.running + delta.off;
    cell->stamp = max_u64(cell->stamp, delta.stamp);
    cell->raw += delta.count;
    cell->running += delta.running;
    cell->off += delta.off;
    cell->mark += elapsed;
    cell->starved = delta.running ? 0 : cell->starved + (cell->group ? delta.off : 0);
    if (!cell->estimated || cell->starved > PMC_STARVED_NS) {
        delta.lost += delta.off;
        delta.off = 0;
    }
    struct pmc_references references = {0};
    if (elapsed || delta.lost)
        references = take_references(cell);
    bool offline = !cell->group && cell->idle == PMC_OFFLINE;

    struct pmc_account *account;
    LIST_FOREACH(account, &cell->accounts, in_cell) {
        struct pmc_total *total = &account->total;
        total->unborn &= offline;
        total->stamp = cell->stamp;
        if (!cell->level)
            total->raw_high += __builtin_add_overflow(total->raw, delta.count, &total->raw);
        else if (delta.running)
            total->raw = delta.count;
        total->running += delta.running;
        total->off += delta.off;
        total->lost += total->unborn ? 0 : delta.lost;
        if (account->estimator)
            teach(account->estimator, delta, references, elapsed);
        struct pmc_tap *tap;
        LIST_FOREACH(tap, &account->section->taps, in_section)
            tap_cut(tap, account);
    }
}

/* A CPU that has come online is missed from then on, before Python has heard of it. */
static bool still_offline(struct pmc_lane *lane, uint64_t since)
{
    if (lane->seen_offline >= since)
        return true;
    char list[4096] = "", *at = list;
    int fd = open(lane->online, O_RDONLY | O_CLOEXEC);
    bool listed = fd < 0 || read(fd, list, sizeof list - 1) <= 0;
    close(fd);
    while (!listed && *at >= '0' && *at <= '9') {
        long first = strtol(at, &at, 10), last = *at == '-' ? strtol(at + 1, &at, 10) : first;
        listed = first <= lane->cpu && lane->cpu <= last;
        at += *at == ',';
    }
    if (listed)
        eventfd_write(lane->worker->alarm, 1);
    else
        lane->seen_offline = since;
    return !listed;
}

void cell_set_mark(struct pmc_cell *cell, uint64_t clock)
{
    struct pmc_lane *lane = cell->lane;
    cell->mark = clock;
    /* A mark set during an outage is no better than one from before it. */
    cell->outages = lane->outages - (lane->clock && !lane->clock->group);
}

/* Accounts for the time up to now as time in which no group counted the cell. */
void cell_wait(struct pmc_cell *cell, uint64_t since)
{
    struct pmc_lane *lane = cell->lane;
    uint64_t clock = lane_clock(lane, since);
    if (cell->rotor)
        rotor_refer(cell->rotor, since);
    if (cell->idle == PMC_OFFLINE && !still_offline(lane, since))
        cell->idle = PMC_LOST;
    if (cell->idle == PMC_WAITING && lane->clock && lane->clock->group &&
        cell->outages == lane->outages) {
        cell_credit(cell, (struct pmc_delta){.stamp = since, .off = excess(clock, cell->mark)});
    } else {
        cell_credit(cell, (struct pmc_delta){.stamp = since, .lost = excess(since, cell->stamp)});
        cell_set_mark(cell, clock);
    }
}

void cell_sync(struct pmc_cell *cell, uint64_t since)
{
    if (cell->stamp < since && cell->group)
        group_sync(cell->group, since);
    if (cell->stamp < since && !cell->group) /* also if that reading failed */
        cell_wait(cell, since);
}

void cell_set_idle(struct pmc_cell *cell, enum pmc_idle idle, uint64_t since)
{
    if (!cell->group)
        cell_wait(cell, since);
    cell->idle = idle;
}

void pmc_cell_set_idle(struct pmc_cell *cell, enum pmc_idle idle)
{
    worker_lock(cell->lane->worker);
    if (cell->idle != idle)
        cell_set_idle(cell, idle, now_ns());
    worker_unlock(cell->lane->worker);
}

struct pmc_total account_total(struct pmc_account *account)
{
    struct pmc_total total = account->total;
    if (total.off && !account->level) {
        struct pmc_guess guess = pmc_estimator_guess(account->estimator);
        total.missed = guess.missed;
        total.spread = guess.spread;
    }
    return total;
}
