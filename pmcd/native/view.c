/* Views: the accounts of one measurement. */
#include "internal.h"

static bool allocate(struct pmc_view *view, const struct pmc_entry *entries, bool is_public)
{
    uint32_t sections = 0, estimated = 0;
    for (uint32_t i = 0; i < view->count; i++) {
        sections += !i || entries[i].cell->lane != entries[i - 1].cell->lane;
        estimated += entries[i].cell->estimated;
    }
    struct pmc_estimator *estimator = view->estimators = calloc(estimated + 1, sizeof *estimator);
    view->accounts = calloc(view->count + 1, sizeof *view->accounts);
    view->sections = calloc(sections + 1, sizeof *view->sections);
    view->latest = calloc(view->count + 1, sizeof *view->latest);
    if (is_public)
        view->published = calloc(view->count + 1, sizeof *view->published);
    if (!estimator || !view->accounts || !view->sections || !view->latest ||
        (is_public && !view->published))
        return false;

    struct pmc_section *section = NULL;
    for (uint32_t i = 0; i < view->count; i++) {
        struct pmc_cell *cell = entries[i].cell;
        if (!i || cell->lane != entries[i - 1].cell->lane) {
            section = &view->sections[view->section_count++];
            *section = (struct pmc_section){.view = view, .worker = cell->lane->worker, .first = i};
        }
        section->end = i + 1;
        struct pmc_account *account = &view->accounts[i];
        *account = (struct pmc_account){.cell = cell, .section = section, .level = cell->level,
                                        .event = entries[i].event, .column = entries[i].column};
        if (cell->estimated)
            account->estimator = estimator++;
    }
    return true;
}

static void release(struct pmc_view *view)
{
    free(view->estimators);
    free(view->accounts);
    free(view->sections);
    free(view->latest);
    free(view->published);
    free(view);
}

static void open_section(struct pmc_section *section)
{
    struct pmc_view *view = section->view;
    worker_lock(section->worker);
    uint64_t since = now_ns();
    for (uint32_t i = section->first; i < section->end; i++)
        cell_sync(view->accounts[i].cell, since);
    for (uint32_t i = section->first; i < section->end; i++) {
        struct pmc_account *account = &view->accounts[i];
        account->total.unborn = !account->cell->group && account->cell->idle == PMC_OFFLINE;
        account->total.stamp = account->cell->stamp;
        view->latest[i] = account->total;
        LIST_INSERT_HEAD(&account->cell->accounts, account, in_cell);
    }
    if (view->published)
        LIST_INSERT_HEAD(&section->worker->published, section, in_worker);
    worker_unlock(section->worker);
}

struct pmc_view *pmc_view_create(const struct pmc_entry *entries, uint32_t count, uint32_t events,
                                 uint32_t columns, bool is_public)
{
    struct pmc_view *view = malloc(sizeof *view);
    if (!view)
        return NULL;
    *view = (struct pmc_view){.count = count, .events = events, .columns = columns};
    if (!allocate(view, entries, is_public)) {
        release(view);
        return NULL;
    }
    for (uint32_t i = 0; i < view->section_count; i++)
        open_section(&view->sections[i]);
    view->started = mean_stamp(view->latest, count, now_ns());
    view->first_cycles = pmc_cycles();
    return view;
}

void pmc_view_destroy(struct pmc_view *view)
{
    pmc_view_close(view);
    release(view);
}

/* On a large machine, a read mostly waits for memory. */
static void prefetch(const struct pmc_account *account)
{
    enum { LINE = 64 };
    for (size_t at = 0; at < sizeof *account->cell; at += LINE)
        __builtin_prefetch((const char *)account->cell + at, 1);
    for (size_t at = 0; account->estimator && at < sizeof *account->estimator; at += LINE)
        __builtin_prefetch((const char *)account->estimator + at, 1);
}

void section_capture(struct pmc_section *section, uint64_t since, struct pmc_total *totals)
{
    struct pmc_account *accounts = section->view->accounts;
    for (uint32_t i = section->first; i < section->end; i++) {
        if (i + 4 < section->end)
            prefetch(&accounts[i + 4]);
        cell_sync(accounts[i].cell, since);
        totals[i] = account_total(&accounts[i]);
    }
}

static void close_section(struct pmc_section *section)
{
    for (uint32_t i = section->first; i < section->end; i++)
        LIST_REMOVE(&section->view->accounts[i], in_cell);
    struct pmc_tap *tap;
    LIST_FOREACH(tap, &section->taps, in_section)
        LIST_REMOVE(tap, in_worker);
    if (section->view->published)
        LIST_REMOVE(section, in_worker);
}

static void capture(struct pmc_view *view, bool closing)
{
    if (view->closed)
        return;
    for (uint32_t i = 0; i < view->section_count; i++) {
        struct pmc_section *section = &view->sections[i];
        worker_lock(section->worker);
        section_capture(section, now_ns(), view->latest);
        if (closing)
            close_section(section);
        worker_unlock(section->worker);
    }
    view->latest_cycles = pmc_cycles();
    view->closed = closing;
}

void pmc_view_close(struct pmc_view *view) { capture(view, true); }

static void write_totals(struct pmc_view *view, struct pmc_total *totals, uint64_t cycles, void *table)
{
    struct pmc_cut cut = {.after = totals, .to_unix = unix_offset(),
                          .cycles = excess(cycles, view->first_cycles)};
    table_write(view, cut, table);
}

void pmc_view_read(struct pmc_view *view, void *table)
{
    capture(view, false);
    write_totals(view, view->latest, view->latest_cycles, table);
}

void pmc_view_published(struct pmc_view *view, void *table)
{
    write_totals(view, view->published, view->published_cycles, table);
}

static struct pmc_anchor anchor_of(const struct pmc_account *account, bool at_start)
{
    struct pmc_anchor anchor = {.event = account->event, .column = account->column};
    const struct pmc_group *group = account->cell->group;
    if (!group || group->rotor)
        return anchor;
    const struct pmc_member *member = group->members;
    while (member->cell != account->cell)
        member++;
    anchor.id = member->id;
    anchor.copies = group->copies;
    anchor.value = member->last - (at_start ? account->total.raw : 0);
    anchor.running = group->running - (at_start ? account->total.running : 0);
    anchor.off = group->traits.always_on ? 0 : group->off + group->excused;
    anchor.lag = group->lag;
    anchor.ticking = group->ring.period;
    return anchor;
}

uint32_t pmc_view_anchors(struct pmc_view *view, void *table, bool at_start, struct pmc_anchor *anchors)
{
    uint32_t count = 0;
    for (struct pmc_section *s = view->sections; s < view->sections + view->section_count; s++) {
        worker_lock(s->worker);
        section_capture(s, now_ns(), view->latest);
        for (uint32_t i = s->first; i < s->end; i++)
            if (!view->accounts[i].total.unborn)
                anchors[count++] = anchor_of(&view->accounts[i], at_start);
        worker_unlock(s->worker);
    }
    write_totals(view, view->latest, pmc_cycles(), table);
    return count;
}
