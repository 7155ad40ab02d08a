/* Running a part's stored detail through timelines again. */
#pragma once

#include "collector/store/run.h"
#include "collector/timeline/timeline.h"

struct replay {
    void *context;
    /* Frames that tell of nothing between these two times are skipped. */
    uint64_t from_ns, to_ns;
    /* A new timeline for a process, or NULL to leave the process out. Asked again after each gap in the detail. */
    struct timeline *(*begin)(void *context, const struct process *process);
};

/* Finishes and frees the timelines. Returns the number of damaged frames. */
uint32_t replay_part(const struct run *run, const struct part *part, struct replay replay);
