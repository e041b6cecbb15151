/* Tickers: cut a view into intervals.
 *
 * An account's first delta at or after a boundary leaves a copy of its totals in that boundary's
 * row, whether it came from a ring, a deadline read or anyone's fresh read. Rows hold totals, not
 * differences, so dropping an incomplete one merges two intervals and loses no count. */
#include "internal.h"

#define GRACE MILLISECOND /* after which a harvest makes a late read itself */
#define SETTLING (GRACE + GRACE / 2)

static struct pmc_total *row_at(const struct pmc_ticker *ticker, uint64_t row)
{
    return &ticker->rows[row % ticker->capacity * ticker->view->count];
}

static uint64_t boundary(const struct pmc_ticker *ticker, uint64_t row)
{
    return ticker->origin + row * ticker->period;
}

static void release(struct pmc_ticker *ticker)
{
    free(ticker->due);
    free(ticker->unborn);
    free(ticker->rows);
    free(ticker->previous);
    free(ticker->taps);
    free(ticker);
}

struct pmc_ticker *pmc_ticker_create(struct pmc_view *view, int64_t origin, uint64_t period,
                                     uint32_t capacity, bool from_start, bool lossless)
{
    struct pmc_ticker *ticker = malloc(sizeof *ticker);
    if (!ticker)
        return NULL;
    size_t count = view->count + 1;
    *ticker = (struct pmc_ticker){
        .view = view, .origin = (uint64_t)origin, .period = period, .capacity = capacity,
        .harvested = from_start, .begun = from_start, .at_start = from_start, .lossless = lossless,
        .due = calloc(count, sizeof *ticker->due),
        .unborn = calloc(count, sizeof *ticker->unborn),
        .rows = calloc(count * capacity, sizeof *ticker->rows),
        .previous = calloc(count, sizeof *ticker->previous),
        .taps = calloc(view->section_count + 1, sizeof *ticker->taps),
    };
    if (!ticker->due || !ticker->unborn || !ticker->rows || !ticker->previous || !ticker->taps) {
        release(ticker);
        return NULL;
    }
    uint64_t first = boundary(ticker, from_start);
    for (uint32_t i = 0; i < view->count; i++)
        ticker->due[i] = first;
    for (uint32_t i = 0; i < view->section_count && !view->closed; i++) {
        struct pmc_section *section = &view->sections[i];
        struct pmc_tap *tap = &ticker->taps[i];
        *tap = (struct pmc_tap){.ticker = ticker, .section = section, .due = first};
        worker_lock(section->worker);
        LIST_INSERT_HEAD(&section->taps, tap, in_section);
        LIST_INSERT_HEAD(&section->worker->taps, tap, in_worker);
        worker_wake(section->worker); /* without a thread, harvests do the reading */
        worker_unlock(section->worker);
    }
    return ticker;
}

void pmc_ticker_destroy(struct pmc_ticker *ticker)
{
    for (uint32_t i = 0; i < ticker->view->section_count && !ticker->view->closed; i++) {
        struct pmc_tap *tap = &ticker->taps[i];
        worker_lock(tap->section->worker);
        LIST_REMOVE(tap, in_section);
        LIST_REMOVE(tap, in_worker);
        worker_unlock(tap->section->worker);
    }
    release(ticker);
}

void tap_cut(struct pmc_tap *tap, struct pmc_account *account)
{
    struct pmc_ticker *ticker = tap->ticker;
    size_t index = (size_t)(account - ticker->view->accounts);
    if (account->total.stamp < ticker->due[index])
        return;
    uint64_t row = (account->total.stamp - ticker->origin) / ticker->period;
    ticker->due[index] = boundary(ticker, row + 1);
    if (row < ticker->harvested + ticker->capacity)
        row_at(ticker, row)[index] = account_total(account);
}

static bool ring_serves(const struct pmc_ticker *ticker, const struct pmc_cell *cell)
{
    const struct pmc_ring *ring = cell->group ? &cell->group->ring : NULL;
    return ring && ring->ticking && ticker->period % ring->period == 0 &&
           (int64_t)ticker->origin % (int64_t)ring->period == 0;
}

/* Makes the deadline reads that are due, and returns when the next are. */
uint64_t tap_serve(struct pmc_tap *tap, uint64_t now)
{
    struct pmc_ticker *ticker = tap->ticker;
    bool reads = false, due = now >= tap->due;
    for (uint32_t i = tap->section->first; i < tap->section->end && (due || !reads); i++) {
        struct pmc_cell *cell = ticker->view->accounts[i].cell;
        if (ring_serves(ticker, cell) || ticker->view->accounts[i].total.unborn)
            continue;
        reads = true;
        if (due && now >= ticker->due[i])
            cell_sync(cell, now);
    }
    if (due)
        tap->due = next_boundary(ticker->origin, ticker->period, now);
    return reads ? tap->due : NEVER;
}

/* Brings in what is late, and returns the first boundary that some account has not passed. */
static uint64_t gather(struct pmc_ticker *ticker)
{
    struct pmc_view *view = ticker->view;
    uint64_t open = NEVER;
    for (struct pmc_section *s = view->sections; s < view->sections + view->section_count; s++) {
        if (!view->closed) {
            pmc_worker_rescue(s->worker);
            worker_lock(s->worker);
        }
        /* A worker that is resting after dear reads is not late. */
        uint64_t now = now_ns(), rest = view->closed ? 0 : s->worker->rests_until;
        struct pmc_group *drained = NULL;
        for (uint32_t i = s->first; i < s->end; i++) {
            struct pmc_cell *cell = view->closed ? NULL : view->accounts[i].cell;
            if (cell && cell->group && cell->group != drained)
                ring_drain(drained = cell->group, NULL);
            if (cell && (max_u64(ticker->due[i], rest) + GRACE <= now || view->accounts[i].total.unborn))
                cell_sync(cell, now);
            ticker->unborn[i] = view->accounts[i].total.unborn;
            open = min_u64(open, ticker->due[i]);
        }
        if (!view->closed)
            worker_unlock(s->worker);
    }
    return open;
}

static bool complete(const struct pmc_ticker *ticker, uint64_t row)
{
    struct pmc_total *totals = row_at(ticker, row);
    uint64_t end = boundary(ticker, row);
    for (uint32_t i = 0; i < ticker->view->count; i++)
        if (ticker->unborn[i]) /* no thread wakes for a CPU that has never been online */
            totals[i] = (struct pmc_total){.stamp = end, .unborn = true};
        else if (totals[i].stamp < end)
            return false;
    return true;
}

static uint32_t emit(struct pmc_ticker *ticker, const struct pmc_total *totals, uint64_t to_unix,
                     void *table)
{
    bool written = ticker->begun;
    struct pmc_cut cut = {.before = ticker->at_start ? NULL : ticker->previous, .after = totals,
                          .to_unix = to_unix, .skipped = ticker->skipped,
                          .lossless = ticker->lossless};
    if (written)
        table_write(ticker->view, cut, table);
    memcpy(ticker->previous, totals, ticker->view->count * sizeof *totals);
    ticker->begun = true;
    ticker->at_start = false;
    ticker->skipped = 0;
    return written;
}

uint32_t pmc_ticker_harvest(struct pmc_ticker *ticker, void *tables)
{
    if (ticker->finished || !ticker->view->count)
        return 0;
    size_t size = pmc_view_table_size(ticker->view);
    uint64_t to_unix = unix_offset();
    uint64_t first = ticker->harvested;
    uint64_t open = (gather(ticker) - ticker->origin) / ticker->period;
    uint64_t end = min_u64(open, first + ticker->capacity);
    uint32_t written = 0;
    for (uint64_t row = first; row < end; row++) {
        if (complete(ticker, row))
            written += emit(ticker, row_at(ticker, row), to_unix, (char *)tables + written * size);
        else
            ticker->skipped++;
    }
    ticker->skipped += open - end;
    ticker->harvested = open;
    if ((ticker->finished = ticker->view->closed))
        written += emit(ticker, ticker->view->latest, to_unix, (char *)tables + written * size);
    return written;
}

uint64_t pmc_ticker_next_harvest(const struct pmc_ticker *ticker, uint64_t latency, uint64_t most)
{
    uint64_t rows = min_u64(latency / ticker->period, min_u64(ticker->capacity / 2, most));
    int64_t settled = (int64_t)(now_ns() - ticker->origin - SETTLING);
    uint64_t ended = settled > 0 ? (uint64_t)settled / ticker->period : 0;
    return boundary(ticker, ended + max_u64(rows, 1)) + SETTLING;
}

void ticker_totals(const struct pmc_ticker *ticker, void *table)
{
    if (ticker->begun && !ticker->at_start)
        table_write(ticker->view, (struct pmc_cut){.after = ticker->previous, .to_unix = unix_offset()},
                    table);
}
