/* An append-only series of segment files, which may be held to a budget by deleting whole segments. */
#pragma once

#include "collector/store/frames.h"

struct segment {
    uint32_t number;
    uint64_t bytes, first_ns, last_ns;
    bool is_precious;
};

struct log {
    const char *part, *prefix;
    uint64_t budget_bytes; /* 0: none */
    struct frame_builder frame;
    uint32_t frame_count, segment_count, deleted_count;
    ARRAY(struct segment) segments;
    int fd; /* the last segment's while it is open, else -1 */
    bool next_is_precious;
};

/* Borrows both strings. */
void log_init(struct log *log, const char *part, const char *prefix, uint64_t budget_bytes);
void log_free(struct log *log);

/* Writes `log->frame`, unless it is empty. Returns 0, or a negative errno, with the frame as it was. */
int log_flush(struct log *log);

/* Gives up on `log->frame`. Its number is skipped, which tells a reader of the gap. */
void log_drop_frame(struct log *log);

/* For a full disk: lowers the budget to half of what the log holds. Returns false if there was nothing to delete. */
bool log_shrink(struct log *log);

/* What was written last, and what is written next, will be deleted last. */
void log_keep_present(struct log *log);

uint64_t log_bytes(const struct log *log);

/* How large a frame should get, unpacked, before it is written. */
size_t log_frame_target(const struct log *log);
