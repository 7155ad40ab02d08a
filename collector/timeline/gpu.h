/* What the rest of a timeline tells its GPU side, and asks of it. gpu_state.h has the inside. */
#pragma once

#include "collector/timeline/steps.h"
#include "collector/timeline/timeline.h"

struct frame;
struct gpu;

/* gpu.c */
void gpu_apply(struct timeline *timeline, struct thread *thread, const struct note *note);
void gpu_take_reserve(struct timeline *timeline, uint64_t now_ns, uint32_t index, uint64_t bytes);
void gpu_sync_ends(struct timeline *timeline, const struct thread *thread);
void gpu_call_ends(struct timeline *timeline, const struct thread *thread);
bool gpu_clock_offset(const struct timeline *timeline, uint64_t *offset_ns);
void gpu_describe(const struct timeline *timeline, Pb__Process *process, struct pool *pool);
void gpu_count_undelivered(struct timeline *timeline);
/* Fills a record with the GPU figures that are final by now, or with all at UINT64_MAX. Returns the time up
 * to which steps and windows have had all that is theirs. */
uint64_t gpu_settle(struct timeline *timeline, uint64_t now_ns, Pb__Record *record, struct pool *pool);
void gpu_free(struct gpu *gpu);

/* gpu_host_log.c. From this time on, the thread is in this frame and node. */
void gpu_log_host(struct timeline *timeline, struct thread *thread, uint64_t since_ns, const struct frame *frame,
                  uint32_t node);

/* gpu_pace.c */
void gpu_step_ends(struct timeline *timeline, uint64_t end_ns);
void gpu_time_is_outside_steps(struct timeline *timeline, uint64_t from_ns, uint64_t to_ns);

/* gpu_time.c. For each step once, in order. */
void gpu_correct_steps(struct timeline *timeline, struct ended_step *steps, size_t count);
/* Settles and corrects the rest, as far as it is known, and changes nothing but `steps`. */
void gpu_preview(struct timeline *timeline, struct ended_step *steps, size_t count, Pb__Record *record,
                 struct pool *pool);

uint64_t gpu_launch_count(const struct timeline *timeline);
