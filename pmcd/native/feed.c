/* Feeds: a ticker's intervals and totals in shared memory. docs/protocol.md has the layout.
 * Readers cannot write to it, so they retry around the writer instead of locking it out. */
#include "internal.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SPINS = 1000 };

struct page {
    _Atomic uint32_t sequence; /* odd while it is being written */
    _Atomic uint32_t ended;
    _Atomic uint64_t rows;     /* written so far; row n is at n % capacity */
    _Atomic uint64_t deadline; /* the writer is dead if it has not written again by then */
    uint64_t capacity, table_size;
    char tables[]; /* the totals, then the rows */
};

struct pmc_feed {
    struct pmc_ticker *ticker;
    struct page *page;
    char *harvest;
    uint64_t latency;
    pthread_t thread;
    _Atomic uint32_t halted;
};

static long futex(const _Atomic uint32_t *word, int op, uint32_t value, const struct timespec *time)
{
    return syscall(SYS_futex, word, op, value, time, NULL, FUTEX_BITSET_MATCH_ANY);
}

static size_t row_offset(const struct page *page, uint64_t row)
{
    return (1 + row % page->capacity) * page->table_size;
}

size_t pmc_feed_size(const struct pmc_ticker *ticker)
{
    return sizeof(struct page) + (ticker->capacity + 2) * pmc_view_table_size(ticker->view);
}

/* Returns when to publish next. */
static uint64_t publish(struct pmc_feed *feed, bool last)
{
    struct page *page = feed->page;
    uint32_t count = pmc_ticker_harvest(feed->ticker, feed->harvest);
    uint64_t next = pmc_ticker_next_harvest(feed->ticker, feed->latency, NEVER);
    page->sequence++;
    atomic_thread_fence(memory_order_release);
    for (uint32_t i = 0; i < count; i++)
        memcpy(page->tables + row_offset(page, page->rows + i), feed->harvest + i * page->table_size,
               page->table_size);
    ticker_totals(feed->ticker, page->tables);
    page->rows += count;
    page->deadline = next + SECOND;
    page->ended = last;
    page->sequence++;
    futex(&page->sequence, FUTEX_WAKE, INT_MAX, NULL);
    return next;
}

static void *run(void *argument)
{
    struct pmc_feed *feed = argument;
    prctl(PR_SET_NAME, "pmc-feed");
    while (!feed->halted) {
        struct timespec until = as_timespec(publish(feed, false));
        futex(&feed->halted, FUTEX_WAIT_BITSET_PRIVATE, 0, &until);
    }
    return NULL;
}

struct pmc_feed *pmc_feed_create(struct pmc_ticker *ticker, uint64_t latency, void *memory)
{
    struct page *page = memory;
    page->capacity = ticker->capacity + 1;
    page->table_size = pmc_view_table_size(ticker->view);
    page->deadline = now_ns() + SECOND;
    pmc_view_read(ticker->view, page->tables);

    struct pmc_feed *feed = malloc(sizeof *feed);
    char *harvest = calloc(page->capacity, page->table_size);
    if (feed && harvest) {
        *feed = (struct pmc_feed){.ticker = ticker, .page = page, .harvest = harvest, .latency = latency};
        if (!start_thread(&feed->thread, run, feed))
            return feed;
    }
    free(harvest);
    free(feed);
    return NULL;
}

void pmc_feed_halt(struct pmc_feed *feed)
{
    if (atomic_exchange(&feed->halted, 1))
        return;
    futex(&feed->halted, FUTEX_WAKE_PRIVATE, 1, NULL);
    pthread_join(feed->thread, NULL);
}

void pmc_feed_destroy(struct pmc_feed *feed)
{
    pmc_feed_halt(feed);
    publish(feed, true);
    free(feed->harvest);
    free(feed);
}

int pmc_feed_read(const void *memory, void *totals, uint64_t *next_row, void *rows)
{
    const struct page *page = memory;
    for (int tries = 0;; tries++) {
        uint32_t sequence = page->sequence;
        uint64_t end = page->rows, first = next_row ? min_u64(*next_row, end) : end;
        bool ended = page->ended, overdue = now_ns() > page->deadline;
        bool overrun = end - first > page->capacity;
        memcpy(totals, page->tables, page->table_size);
        for (uint64_t row = first; row < end && !overrun; row++)
            memcpy((char *)rows + (row - first) * page->table_size,
                   page->tables + row_offset(page, row), page->table_size);
        atomic_thread_fence(memory_order_acquire);
        if (sequence % 2 == 0 && sequence == page->sequence) {
            if (next_row)
                *next_row = end;
            if (first == end && (ended || overdue))
                return ended ? -EPIPE : -ETIMEDOUT;
            return overrun ? -EOVERFLOW : (int)(end - first);
        }
        if (overdue && tries > SPINS)
            return -ETIMEDOUT;
        if (tries > SPINS) /* the writer has been preempted, or has died in mid-write */
            nanosleep(&(struct timespec){.tv_nsec = MILLISECOND}, NULL);
    }
}

void pmc_feed_wait(const void *memory, uint64_t next_row, uint64_t timeout)
{
    const struct page *page = memory;
    uint32_t sequence = page->sequence;
    struct timespec time = as_timespec(timeout);
    if (page->rows <= next_row && !page->ended)
        futex(&page->sequence, FUTEX_WAIT, sequence, &time);
}
