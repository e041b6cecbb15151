/* ring SEED ROUNDS: feeds the real ring reader good and damaged records, and prints in how many
 * rounds the group failed. Built with ASan, it aborts at any bad access. */
#include "internal.h"

#include <assert.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>

enum { MEMBERS = 3, LEADER = 100, SAMPLE_WORDS = 2 + 3 + 2 * (MEMBERS + 1) };

static struct perf_event_mmap_page *page;
static uint64_t clock_value, counts[MEMBERS];

static size_t fill_reading(uint64_t *words)
{
    uint64_t *at = words;
    *at++ = MEMBERS + 1;
    for (int i = 0; i < 3; i++) /* enabled, running, and the leader's count */
        *at++ = clock_value;
    *at++ = LEADER;
    for (int i = 0; i < MEMBERS; i++) {
        *at++ = counts[i];
        *at++ = (uint64_t)(LEADER + 1 + i);
    }
    return (size_t)(at - words) * 8;
}

static long fake_read(int fd, void *buffer, size_t size)
{
    (void)fd, (void)size;
    clock_value += 10;
    return (long)fill_reading(buffer);
}

static int fake_ioctl(int fd, unsigned long request, void *argument)
{
    if (request == PERF_EVENT_IOC_ID)
        *(uint64_t *)argument = (uint64_t)fd;
    return 0;
}

static void *fake_map(int fd, size_t size)
{
    (void)fd;
    page = calloc(1, size);
    page->data_size = size & (size - 1) ? size & (size - 1) : size / 2;
    page->data_offset = size - page->data_size;
    page->data_head = page->data_tail = (uint64_t)random() * 8;
    return page;
}

static void fake_unmap(void *address, size_t size) { (void)size, free(address); }

static bool push(bool damage)
{
    uint64_t words[SAMPLE_WORDS];
    if (page->data_head - page->data_tail + sizeof words > page->data_size)
        return false;
    clock_value += 1000;
    counts[random() % MEMBERS] += (uint64_t)(random() % 100);
    struct perf_event_header header = {.type = PERF_RECORD_SAMPLE, .size = sizeof words};
    memcpy(words, &header, sizeof header);
    words[1] = now_ns();
    fill_reading(words + 2);
    for (long flips = damage ? 1 + random() % 4 : 0; flips; flips--) /* mostly in the header */
        ((unsigned char *)words)[random() % (random() % 2 ? 24 : sizeof words)] = (unsigned char)random();
    for (size_t i = 0; i < sizeof words; i++)
        ((char *)page)[page->data_offset + page->data_head++ % page->data_size] = ((char *)words)[i];
    return damage;
}

/* Returns whether the group failed. Undamaged records must give the true counts. */
static bool round_of(struct pmc_worker *worker)
{
    struct pmc_lane *lane = pmc_lane_create(worker, true, 0, "");
    struct pmc_cell *cells[MEMBERS];
    struct pmc_entry entries[MEMBERS];
    int leader = LEADER, fds[MEMBERS];
    for (uint32_t i = 0; i < MEMBERS; i++) {
        entries[i] = (struct pmc_entry){cells[i] = pmc_cell_create(lane, i == 0, false), i, 0};
        fds[i] = LEADER + 1 + (int)i;
        counts[i] = 0;
    }
    struct pmc_group *group =
        pmc_group_create(lane, &leader, 1, (struct pmc_group_traits){1, .companion = -1}, NULL);
    assert(!pmc_group_attach(group, fds, cells, MEMBERS) && !pmc_group_run(group, true));
    assert(!pmc_group_set_ring(group, MILLISECOND, 400));
    struct pmc_view *view = pmc_view_create(entries, MEMBERS, MEMBERS, 1, false);
    struct pmc_ticker *ticker = pmc_ticker_create(view, now_ns(), 10 * MICROSECOND, 4, true, true);
    uint64_t *tables = calloc(5, pmc_view_table_size(view));

    bool damaged = false;
    long odds = 1 + random() % 4000;
    for (int batch = 0; batch < 8; batch++) {
        worker_lock(worker);
        for (long records = random() % 300; records; records--)
            damaged |= push(random() % odds == 0);
        worker_unlock(worker);
        if (random() % 2)
            pmc_ticker_harvest(ticker, tables);
        else
            pmc_view_read(view, tables);
    }
    pmc_view_close(view);
    bool failed = pmc_group_health(group).fault;
    for (int i = 0; i < MEMBERS && !damaged && !failed; i++)
        assert(view->latest[i].raw == counts[i]);

    free(tables);
    pmc_ticker_destroy(ticker);
    pmc_view_destroy(view);
    pmc_group_destroy(group);
    for (int i = 0; i < MEMBERS; i++)
        pmc_cell_destroy(cells[i]);
    pmc_lane_destroy(lane);
    return failed;
}

int main(int argc, char **argv)
{
    assert(argc == 3);
    srandom((unsigned)atoi(argv[1]));
    pmc_kernel = (struct pmc_kernel){NULL, NULL, fake_read, fake_ioctl, fake_map, fake_unmap};
    struct pmc_worker *worker = pmc_worker_create(-1, eventfd(0, EFD_NONBLOCK));
    long failures = 0;
    for (long round = 0; round < atol(argv[2]); round++)
        failures += round_of(worker);
    pmc_worker_destroy(worker);
    printf("%ld\n", failures);
    return 0;
}
