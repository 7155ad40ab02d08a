/* Finding a timeline's threads, and showing them to an observer. */
#include "collector/support/text.h"
#include "collector/timeline/state.h"

bool timeline_knows_ring(const struct timeline *timeline, uint32_t ring)
{
    return ring < timeline->threads.count && timeline->threads.items[ring];
}

char *thread_title(const struct timeline *timeline, const struct thread *thread)
{
    if (thread->autograd.device)
        return text_format("autograd (GPU %u)", thread->autograd.device - 1U);
    return text_format("%s", thread->name                    ? thread->name
                             : thread->tid == timeline->pid  ? "MainThread"
                             : thread->autograd.has_had_turn ? "autograd"
                                                             : "");
}

void thread_replant(struct timeline *timeline, struct thread *thread)
{
    struct autograd_part *part = &thread->autograd;
    uint32_t node = TREE_ROOT;
    for (struct frame *frame = thread->frames; frame <= top_frame(thread); frame++) {
        if (frame == thread->frames || !(frame[-1].context & frame->context & FOLDED))
            node = tree_child(&timeline->calls, node, frame->name, frame->line, tree_phase(frame));
        if (part->caller && frame == &thread->frames[part->base_depth]) {
            part->own_node = node;
            node = part->caller->frames[part->caller->autograd.engine_depth].node;
        }
        frame->node = node;
    }
    thread->charged_node = node;
}

struct thread_view thread_view_of(const struct timeline *timeline, struct thread *thread)
{
    bool may_run_steps = !timeline->steps.thread && thread->name && thread->stepper.started;
    return (struct thread_view){.ring = thread->ring,
                                .tid = thread->tid,
                                .runs_steps = is_lead_thread(timeline, thread) || may_run_steps,
                                .now = thread->now,
                                .event_ns = thread->event_ns,
                                .frames = thread->frames,
                                .top = top_frame(thread),
                                .ranges = thread->ranges.items,
                                .native_frames = thread->native_frames.items,
                                .arguments = thread->arguments.items,
                                .operators = thread->operators.open.items,
                                .operator_count = thread->operators.open.count,
                                .range_count = thread->ranges.count,
                                .native_frame_count = thread->native_frames.count,
                                .data = &thread->observer_data};
}

void thread_show(struct timeline *timeline, struct thread *thread, void (*observe)(void *, const struct thread_view *))
{
    struct thread_view view = thread_view_of(timeline, thread);
    observe(timeline->observer.context, &view);
}

char *timeline_thread_title(const struct timeline *timeline, const struct thread_view *thread)
{
    return thread_title(timeline, timeline->threads.items[thread->ring]);
}

bool timeline_find_launcher(const struct timeline *timeline, uint64_t launch, struct thread_view *found)
{
    ARRAY_EACH (thread, &timeline->threads) {
        if (*thread && top_frame(*thread)->launch == launch) {
            *found = thread_view_of(timeline, *thread);
            return true;
        }
    }
    return false;
}
