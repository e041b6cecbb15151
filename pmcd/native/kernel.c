#include "internal.h"

#include <malloc.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static int real_open(const void *attr, int pid, int cpu, int group_fd, unsigned long flags)
{
    return (int)syscall(SYS_perf_event_open, attr, pid, cpu, group_fd, flags);
}

static long real_read(int fd, void *buffer, size_t size) { return read(fd, buffer, size); }

static int real_ioctl(int fd, unsigned long request, void *argument)
{
    return ioctl(fd, request, argument);
}

static void *real_map(int fd, size_t size)
{
    void *address = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    return address == MAP_FAILED ? NULL : address;
}

static void real_unmap(void *address, size_t size) { munmap(address, size); }

struct pmc_kernel pmc_kernel = {real_open, close, real_read, real_ioctl, real_map, real_unmap};

void kernel_attr(const struct pmc_attr *from, bool disabled, void *to)
{
    /* config3 came with Linux 6.3, so older headers lack it. Older kernels accept it as 0. */
    enum { CONFIG3_OFFSET = KERNEL_ATTR_SIZE - sizeof from->config3 };
    struct perf_event_attr attr = {
        .size = KERNEL_ATTR_SIZE,
        .type = from->type,
        .config = from->config,
        .config1 = from->config1,
        .config2 = from->config2,
        .bp_type = from->bp_type,
        .exclude_user = from->exclude_user,
        .exclude_kernel = from->exclude_kernel,
        .exclude_hv = from->exclude_hv,
        .exclude_guest = from->exclude_guest,
        .disabled = disabled,
        .pinned = from->pinned,
        .inherit = from->inherit,
        .enable_on_exec = from->on_exec,
        .use_clockid = 1,
        .clockid = CLOCK_MONOTONIC,
        .read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING,
    };
    if (from->leads)
        attr.read_format |= PERF_FORMAT_GROUP | PERF_FORMAT_ID;
    if (from->traces)
        attr.comm = attr.comm_exec = attr.mmap = attr.task = attr.write_backward = 1;
    if (from->samples) {
        attr.sample_period = RESTING_PERIOD;
        attr.sample_type = PERF_SAMPLE_TIME | PERF_SAMPLE_READ;
        /* Nobody polls the ring, so spare the CPU the interrupt that would wake them. */
        attr.watermark = 1;
        attr.wakeup_watermark = UINT32_MAX;
    }
    memset(to, 0, KERNEL_ATTR_SIZE);
    memcpy(to, &attr, min_u64(sizeof attr, CONFIG3_OFFSET));
    memcpy((char *)to + CONFIG3_OFFSET, &from->config3, sizeof from->config3);
}

int pmc_open(const struct pmc_attr *from, int pid, int cpu, int leader_fd, bool cgroup)
{
    uint64_t attr[KERNEL_ATTR_SIZE / 8];
    kernel_attr(from, from->leads, attr);
    unsigned long flags = PERF_FLAG_FD_CLOEXEC | (cgroup ? PERF_FLAG_PID_CGROUP : 0);
    int fd = pmc_kernel.open(attr, pid, cpu, leader_fd, flags);
    return fd < 0 ? -errno : fd;
}

int pmc_open_group(const struct pmc_attr *const *attrs, uint32_t count, int pid, int cpu,
                   bool cgroup, int *fds, uint32_t *failed)
{
    for (uint32_t i = 0; i < count; i++) {
        int fd = fds[i] = pmc_open(attrs[i], pid, cpu, i ? fds[0] : -1, cgroup);
        if (fd < 0) {
            pmc_close(fds, *failed = i);
            return fd;
        }
    }
    return 0;
}

/* From last to first, as closing a leader dissolves its group. */
void pmc_close(const int *fds, uint32_t count)
{
    while (count)
        pmc_kernel.close(fds[--count]);
}

int pmc_enable(int fd) { return pmc_kernel.ioctl(fd, PERF_EVENT_IOC_ENABLE, NULL) ? -errno : 0; }

int pmc_rest(int fd)
{
    uint64_t period = RESTING_PERIOD;
    return pmc_kernel.ioctl(fd, PERF_EVENT_IOC_PERIOD, &period) ? -errno : 0;
}

int64_t pmc_id(int fd)
{
    int64_t id;
    return pmc_kernel.ioctl(fd, PERF_EVENT_IOC_ID, &id) ? -errno : id;
}

int pmc_peek(int fd, bool leads, struct pmc_peek *peek)
{
    uint64_t words[2048];
    long size = pmc_kernel.read(fd, words, sizeof words);
    if (size < 0)
        return -errno;
    if (size < (leads ? 5 : 3) * (long)sizeof *words)
        return -ENODATA;
    *peek = (struct pmc_peek){words[leads ? 3 : 0], words[1], words[2]};
    return 0;
}

void pmc_tame_malloc(void)
{
#ifdef __GLIBC__
    mallopt(M_ARENA_MAX, 2);
    mallopt(M_MMAP_THRESHOLD, 1 << 20);
    mallopt(M_TRIM_THRESHOLD, 4 << 20);
#endif
}

uint64_t pmc_cycles(void)
{
#if defined(__x86_64__) || defined(__i386__)
    return __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
    uint64_t ticks;
    __asm__ volatile("isb; mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
#elif defined(__powerpc64__)
    return __builtin_ppc_get_timebase();
#else
    return now_ns();
#endif
}

int pmc_peer_groups(int socket, uint32_t *groups, uint32_t capacity)
{
    socklen_t size = (socklen_t)(capacity * sizeof *groups);
    if (getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups, &size) && errno != ERANGE)
        return -errno;
    return (int)(size / sizeof *groups);
}
