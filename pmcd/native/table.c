/* Writes the tables that go on the wire. pmcd/protocol/table.py reads them. */
#include "internal.h"
#include "row.h"

size_t pmc_view_table_size(const struct pmc_view *view)
{
    return row_size(&(struct pmc_shape){.events = view->events, .cpus = view->columns});
}

uint64_t unix_offset(void)
{
    /* Kept until it moves by more than it can be measured to, so that it adds no jitter. */
    static _Thread_local uint64_t kept;
    uint64_t before = now_ns(), unix_time = clock_ns(CLOCK_REALTIME), after = now_ns();
    if (unix_time - kept + MICROSECOND < before || unix_time - kept > after + MICROSECOND)
        kept = unix_time - after;
    return kept;
}

static struct pmc_total between(const struct pmc_total *before, const struct pmc_total *after,
                                bool level, bool lossless)
{
    struct pmc_total span = {
        .raw = level ? after->raw : after->raw - before->raw,
        .raw_high = level ? 0 : after->raw_high - before->raw_high - (after->raw < before->raw),
        .missed = after->missed - before->missed,
        .running = after->running - before->running,
        .off = after->off - before->off,
        .lost = after->lost - before->lost,
        .spread = after->spread - before->spread,
    };
    /* The first slice also fills in the earlier intervals, whose part is not this one's. */
    if (!lossless && !before->running && before->off)
        span.missed = (uint64_t)((double)span.missed * (double)span.off / (double)after->off);
    return span;
}

/* CPUs are read at slightly different times. Their mean makes a count over a span a true rate. */
uint64_t mean_stamp(const struct pmc_total *totals, uint32_t count, uint64_t otherwise)
{
    int64_t offsets = 0, born = 0;
    for (uint32_t i = 0; i < count; i++)
        if (!totals[i].unborn) {
            offsets += (int64_t)(totals[i].stamp - totals[0].stamp);
            born++;
        }
    return born ? totals[0].stamp + (uint64_t)(offsets / born) : otherwise;
}

static void add_wide(uint64_t *low, uint64_t *high, uint64_t amount)
{
    *high += __builtin_add_overflow(*low, amount, low);
}

void table_write(const struct pmc_view *view, struct pmc_cut cut, void *table)
{
    static const struct pmc_total nothing;
    const struct pmc_total *before = cut.before, *after = cut.after;
    struct header *header = table;
    struct sum *sums = (struct sum *)(header + 1);
    uint64_t *per_cpu = (uint64_t *)(sums + view->events);
    size_t places = (size_t)view->events * view->columns;
    memset(sums, 0, view->events * sizeof *sums);
    memset(per_cpu, 0xff, places * sizeof *per_cpu);

    uint64_t from = before ? mean_stamp(before, view->count, view->started) : view->started;
    uint64_t to = mean_stamp(after, view->count, from);
    uint64_t flags = 0;
    for (uint32_t i = 0; i < view->count; i++) {
        const struct pmc_account *account = &view->accounts[i];
        struct pmc_total span =
            between(before ? &before[i] : &nothing, &after[i], account->level, cut.lossless);
        struct sum *sum = &sums[account->event];
        add_wide(&sum->value, &sum->value_high, span.raw);
        add_wide(&sum->value, &sum->value_high, span.missed);
        add_wide(&sum->raw, &sum->raw_high, span.raw);
        sum->value_high += span.raw_high;
        sum->raw_high += span.raw_high;
        sum->running += (double)span.running;
        sum->off += (double)span.off;
        sum->lost += (double)span.lost;
        sum->unseen += after[i].running ? 0 : (double)span.off;
        sum->spread += span.spread;
        if (span.off || span.missed || span.spread > 0 || sum->value_high)
            flags |= IRREGULAR;
        if (span.lost)
            flags |= IRREGULAR | HAS_GAP;

        bool unknown = !span.running && !span.raw && (span.lost || (span.off && !after[i].running));
        if (view->columns && !after[i].unborn && !unknown) {
            uint64_t *place = &per_cpu[(size_t)account->event * view->columns + account->column];
            *place = add_to_cpu(*place == ABSENT ? 0 : *place, span.raw_high ? TOO_LARGE : span.raw);
            *place = add_to_cpu(*place, span.missed);
        }
    }
    for (size_t i = 0; i < places; i++)
        flags |= per_cpu[i] >= TOO_LARGE ? IRREGULAR : 0;
    *header = (struct header){to + cut.to_unix, excess(to, from), cut.cycles, cut.skipped, flags};
}
