#include "preload/guest/footprint.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "preload/guest/fork_reset.h"
#include "preload/guest/proc_reader.h"
#include "proto/arch/clock.h"
#include "proto/fields.h"

enum {
    /* A job that dies within seconds needs close looks, and a long one does not. */
    SHORTEST_INTERVAL_MS = 40,
    LONGEST_INTERVAL_MS = 500,
    INTERVALS_PER_AGE = 200,
    PRIVATE_GRAIN_BYTES = 256 << 10,

    PAUSE_PER_LISTING = 1000,
    MANY_DESCRIPTORS = 100,
    DESCRIPTORS_ASKED = 8,

    /* The kernel walks all the pages, which takes some milliseconds for each GiB. */
    PAUSE_PER_WALK = 100,
    MOST_QUIET_WALKS = 5, /* each that finds no change doubles the pause */
    CHANGE_BYTES = 4 << 20,
};

static struct known {
    uint64_t first_ns, next_ns, next_listing_ns, next_walk_ns;
    uint64_t mapped_bytes, descriptors, classified_descriptors;
    Pb__DescriptorKind descriptor_kind;
    uint64_t private_bytes, inherited_bytes;
    unsigned quiet_walks;
} known;

RESET_IN_FORK_CHILD(forget_footprint)
{
    known = (struct known){0};
}

/* Not readdir(), which would give the thread a malloc arena. */
static void list_descriptors(void *result)
{
    int folder = open("/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return;
    _Alignas(struct dirent64) char entries[4096];
    uint64_t count = 0;
    for (long length; (length = syscall(SYS_getdents64, folder, entries, sizeof entries)) > 0;)
        for (long at = 0; at < length; at += ((const struct dirent64 *)(entries + at))->d_reclen)
            count += entries[at + (long)offsetof(struct dirent64, d_name)] != '.';
    close(folder);
    *(uint64_t *)result = count;
}

static void count_descriptors(uint64_t now_ns)
{
    /* From Linux 6.2 the folder's size is their number. */
    struct stat folder;
    if (stat("/proc/self/fd", &folder) == 0 && folder.st_size > 0) {
        known.descriptors = (uint64_t)folder.st_size;
    } else if (now_ns >= known.next_listing_ns) {
        uint64_t earlier_ns = proc_reader_usage().cpu_ns;
        proc_reader_run(list_descriptors, &known.descriptors);
        known.next_listing_ns = now_ns + PAUSE_PER_LISTING * (proc_reader_usage().cpu_ns - earlier_ns);
    }
}

static Pb__DescriptorKind kind_of_descriptor(uint64_t number)
{
    char path[48], target[32] = "";
    snprintf(path, sizeof path, "/proc/self/fd/%llu", (unsigned long long)number);
    if (readlink(path, target, sizeof target - 1) <= 0)
        return PB__DESCRIPTOR_KIND__DESCRIPTORS_MIXED;
    return strstr(target, "/dev/shm/torch_") == target ? PB__DESCRIPTOR_KIND__DESCRIPTORS_TENSORS
           : target[0] == '/'                          ? PB__DESCRIPTOR_KIND__DESCRIPTORS_FILES
           : strstr(target, "socket:") == target       ? PB__DESCRIPTOR_KIND__DESCRIPTORS_SOCKETS
           : strstr(target, "pipe:") == target         ? PB__DESCRIPTOR_KIND__DESCRIPTORS_PIPES
                                                       : PB__DESCRIPTOR_KIND__DESCRIPTORS_MIXED;
}

/* A new descriptor gets the lowest free number, so those that pile up have the upper half of the numbers in use. */
static void classify_descriptors(void)
{
    unsigned votes[PB__DESCRIPTOR_KIND__DESCRIPTORS_TENSORS + 1] = {0};
    known.descriptor_kind = PB__DESCRIPTOR_KIND__DESCRIPTORS_MIXED;
    known.classified_descriptors = known.descriptors;
    for (uint64_t i = 0; i < DESCRIPTORS_ASKED; i++) {
        Pb__DescriptorKind kind = kind_of_descriptor(known.descriptors / 2 + i * (known.descriptors / 20 | 1));
        if (++votes[kind] >= DESCRIPTORS_ASKED * 3 / 4)
            known.descriptor_kind = kind;
    }
}

bool footprint_measure(struct footprint *footprint, uint64_t now_ns)
{
    if (now_ns < known.next_ns)
        return false;
    known.first_ns = known.first_ns ? known.first_ns : now_ns;
    uint64_t interval_ms = (now_ns - known.first_ns) / NS_PER_MS / INTERVALS_PER_AGE;
    interval_ms = interval_ms < SHORTEST_INTERVAL_MS ? SHORTEST_INTERVAL_MS : interval_ms;
    known.next_ns = now_ns + (interval_ms < LONGEST_INTERVAL_MS ? interval_ms : LONGEST_INTERVAL_MS) * NS_PER_MS;

    char text[128], *next = text;
    if (proc_reader_read_file("/proc/self/statm", text, sizeof text) <= 0)
        return false;
    uint64_t page_bytes = (uint64_t)getpagesize();
    known.mapped_bytes = strtoull(next, &next, 10) * page_bytes;
    uint64_t resident_pages = strtoull(next, &next, 10), file_pages = strtoull(next, &next, 10);
    uint64_t private_bytes = resident_pages > file_pages ? (resident_pages - file_pages) * page_bytes : 0;

    count_descriptors(now_ns);
    if (known.descriptors >= MANY_DESCRIPTORS && known.descriptors > known.classified_descriptors * 5 / 4)
        classify_descriptors();
    *footprint = (struct footprint){private_bytes / PRIVATE_GRAIN_BYTES * PRIVATE_GRAIN_BYTES, known.descriptors};
    return true;
}

static uint64_t bytes_after(const char *text, const char *label)
{
    const char *found = strstr(text, label);
    return found ? strtoull(found + strlen(label), NULL, 10) << 10 : 0;
}

/* A page that a worker copies from its parent changes no count that the kernel keeps, so only a walk shows it. */
static void walk_pages(uint64_t now_ns)
{
    char text[2048];
    uint64_t earlier_ns = proc_reader_usage().cpu_ns, earlier_bytes = known.private_bytes;
    proc_reader_read_file("/proc/self/smaps_rollup", text, sizeof text);
    uint64_t pause_ns = PAUSE_PER_WALK * (proc_reader_usage().cpu_ns - earlier_ns);
    known.private_bytes = bytes_after(text, "\nPrivate_Dirty:");
    known.inherited_bytes = bytes_after(text, "\nShared_Dirty:");
    bool is_quiet = known.private_bytes < earlier_bytes + CHANGE_BYTES;
    known.quiet_walks = is_quiet ? known.quiet_walks + (known.quiet_walks < MOST_QUIET_WALKS) : 0;
    pause_ns = pause_ns > LONGEST_INTERVAL_MS / 2 * NS_PER_MS ? pause_ns : LONGEST_INTERVAL_MS / 2 * NS_PER_MS;
    known.next_walk_ns = now_ns + (pause_ns << known.quiet_walks);
}

void footprint_describe(Pb__Status *status, uint64_t now_ns)
{
    struct rlimit limit;
    PB_SET(status, mapped_bytes, known.mapped_bytes);
    if (getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
        PB_SET(status, mapped_limit_bytes, limit.rlim_cur);
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
        PB_SET(status, descriptor_limit, limit.rlim_cur);
    if (known.descriptor_kind)
        PB_SET(status, descriptor_kind, known.descriptor_kind);
    if (status->has_worker_id && now_ns >= known.next_walk_ns)
        walk_pages(now_ns);
    if (known.private_bytes) {
        PB_SET(status, private_bytes, known.private_bytes);
        PB_SET(status, inherited_bytes, known.inherited_bytes);
    }
}
