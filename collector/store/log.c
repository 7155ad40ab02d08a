#include "collector/store/log.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "collector/store/layout.h"

enum {
    SEGMENTS_PER_BUDGET = 16,
    MAX_SEGMENT_BYTES = 64 << 20,
    MIN_FRAME_BYTES = 16 << 10,
    MAX_FRAME_BYTES = 1 << 20
};

void log_init(struct log *log, const char *part, const char *prefix, uint64_t budget_bytes)
{
    *log = (struct log){.part = part, .prefix = prefix, .budget_bytes = budget_bytes, .fd = -1};
}

static void close_segment(struct log *log)
{
    if (log->fd >= 0)
        close(log->fd);
    log->fd = -1;
}

void log_free(struct log *log)
{
    close_segment(log);
    ARRAY_FREE(&log->frame.records);
    ARRAY_FREE(&log->segments);
}

uint64_t log_bytes(const struct log *log)
{
    uint64_t bytes = 0;
    ARRAY_EACH (segment, &log->segments)
        bytes += segment->bytes;
    return bytes;
}

static uint64_t segment_target(const struct log *log)
{
    uint64_t target = log->budget_bytes ? log->budget_bytes / SEGMENTS_PER_BUDGET : MAX_SEGMENT_BYTES;
    struct rlimit file_size;
    if (getrlimit(RLIMIT_FSIZE, &file_size) == 0 && file_size.rlim_cur / 4 < target)
        target = file_size.rlim_cur / 4;
    return target < MAX_SEGMENT_BYTES ? target : MAX_SEGMENT_BYTES;
}

size_t log_frame_target(const struct log *log)
{
    uint64_t target = log->budget_bytes / SEGMENTS_PER_BUDGET;
    return !log->budget_bytes || target > MAX_FRAME_BYTES ? MAX_FRAME_BYTES
           : target < MIN_FRAME_BYTES                     ? MIN_FRAME_BYTES
                                                          : target;
}

void log_keep_present(struct log *log)
{
    if (log->segments.count)
        log->segments.items[log->segments.count - 1].is_precious = true;
    log->next_is_precious = true;
}

/* The oldest ordinary segment. Precious ones may take half the budget; past that the newest of them goes, since the
 * first sign of trouble is worth more than its repeats. The segment being written is the last to go. */
static size_t segment_to_delete(const struct log *log)
{
    size_t count = log->segments.count, ordinary = count - 1, precious = count - 1;
    uint64_t precious_bytes = 0;
    for (size_t i = count - 1; i-- > 0;) {
        const struct segment *segment = &log->segments.items[i];
        precious_bytes += segment->is_precious ? segment->bytes : 0;
        if (!segment->is_precious)
            ordinary = i;
        else if (precious == count - 1 || count - precious <= SEGMENTS_PER_BUDGET / 4)
            precious = i;
    }
    return precious_bytes > log->budget_bytes / 2 || ordinary == count - 1 ? precious : ordinary;
}

static void delete_segment(struct log *log)
{
    size_t index = segment_to_delete(log);
    struct segment *segment = &log->segments.items[index];
    char *path = segment_path(log->part, log->prefix, segment->number);
    unlink(path);
    free(path);
    if (index == --log->segments.count)
        close_segment(log);
    memmove(segment, segment + 1, (log->segments.count - index) * sizeof *segment);
    log->deleted_count++;
}

static void enforce_budget(struct log *log)
{
    while (log->budget_bytes && log_bytes(log) > log->budget_bytes)
        delete_segment(log);
}

bool log_shrink(struct log *log)
{
    if (!log->segments.count)
        return false;
    log->budget_bytes = log_bytes(log) / 2 + 1;
    delete_segment(log);
    enforce_budget(log);
    return true;
}

void log_drop_frame(struct log *log)
{
    frame_clear(&log->frame);
    log->frame_count++;
}

static int open_segment(struct log *log)
{
    char *path = segment_path(log->part, log->prefix, log->segment_count + 1);
    log->fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    int error = log->fd < 0 ? -errno : 0;
    free(path);
    if (!error)
        ARRAY_PUSH(&log->segments)->number = ++log->segment_count;
    return error;
}

int log_flush(struct log *log)
{
    if (!log->frame.records.count)
        return 0;
    int error = log->fd < 0 ? open_segment(log) : 0;
    if (error)
        return error;

    struct segment *segment = &log->segments.items[log->segments.count - 1];
    uint64_t first_ns = log->frame.first_ns, last_ns = log->frame.last_ns;
    long written = frame_write(&log->frame, log->frame_count + 1, log->fd);
    if (written < 0) {
        /* The next frame overwrites what got written of this one. */
        lseek(log->fd, (off_t)segment->bytes, SEEK_SET);
        if (written == -EFBIG && segment->bytes)
            close_segment(log);
        return (int)written;
    }
    log->frame_count++;
    segment->first_ns = !segment->bytes || first_ns < segment->first_ns ? first_ns : segment->first_ns;
    segment->last_ns = last_ns > segment->last_ns ? last_ns : segment->last_ns;
    segment->bytes += (uint64_t)written;
    segment->is_precious |= log->next_is_precious;
    log->next_is_precious = false;
    if (segment->bytes >= segment_target(log))
        close_segment(log);
    enforce_budget(log);
    return 0;
}
