/* Summaries: steps and collectives as they end, and windows of totals and call trees.
 *
 * Windows are short at first, to keep warm-up apart, and grow with the age of the process, so their number grows only
 * with the logarithm of the run's length. An unusual step ends one early.
 *
 * With a GPU, steps and windows that have ended are held until its records of their time are in. */
#include "collector/timeline/windows.h"
#include "collector/format/stored_step.h"
#include "collector/timeline/gpu.h"
#include "collector/timeline/operator_table.h"
#include "collector/timeline/ranges.h"
#include "collector/timeline/state.h"
#include "collector/timeline/window_message.h"
#include "proto/fields.h"

enum {
    WINDOWS_PER_AGE = 32,
    STEPS_WITH_OWN_WINDOWS = 3, /* any of which a report may leave out as warm-up */
    /* For when records never come. */
    MAX_HELD_WINDOWS = 24,
    MAX_HELD_STEPS = 1 << 14,
};

static void add_open_frames_to_totals(struct timeline *timeline)
{
    ARRAY_EACH (slot, &timeline->threads) {
        struct thread *thread = *slot;
        if (!thread)
            continue;
        for (const struct frame *frame = thread->frames + 1; frame <= top_frame(thread); frame++)
            if (frame->is_outermost)
                frame->name->total_ns +=
                    thread->now - (frame->entered_ns > thread->totals_ns ? frame->entered_ns : thread->totals_ns);
        ranges_add_to_totals(thread);
        thread->totals_ns = thread->now;
    }
}

/* Brings the open window up to date. */
static struct window_bounds present_bounds(struct timeline *timeline, uint64_t now_ns)
{
    add_open_frames_to_totals(timeline);
    ARRAY_EACH (thread, &timeline->threads) {
        /* A thread that ran the steps stays the lead when it has ended. */
        if (*thread && is_lead_thread(timeline, *thread) && (timeline->steps.thread || !timeline->steps.count))
            timeline->windows.open.lead_ring = (*thread)->ring;
        if (*thread && (*thread)->now > now_ns)
            now_ns = (*thread)->now;
    }
    struct window_bounds bounds = timeline->windows.open;
    bounds.end_ns = now_ns;
    bounds.end_step = timeline->steps.count;
    return bounds;
}

static Pb__Window *describe_held(struct timeline *timeline, const struct held_window *held, struct pool *pool)
{
    struct tallies open = tallies_take(&timeline->calls, &timeline->names);
    tallies_put(&held->tallies, &timeline->calls);
    Pb__Window *window = window_describe(timeline, held->bounds, pool);
    tallies_zero(&timeline->calls, &timeline->names);
    tallies_put(&open, &timeline->calls);
    tallies_free(&open);
    return window;
}

static void describe_steps(struct ended_step *steps, size_t count, Pb__Record *record, struct pool *pool)
{
    record->n_steps = count;
    record->steps = pool_messages(pool, &pb__step__descriptor, count);
    for (size_t i = 0; i < count; i++) {
        Pb__Step *message = record->steps[i];
        PB_SET(message, index, steps[i].index);
        PB_SET(message, start_ns, steps[i].start_ns);
        PB_SET(message, end_ns, steps[i].end_ns);
        PB_SET(message, compile_ns, steps[i].account.compile_ns);
        PB_SET(message, resident_bytes, steps[i].resident_bytes);
        PB_SET(message, run_delay_ns, steps[i].run_delay_ns);
        message->n_phases_ns = fine_phases_stored_count(steps[i].account.phases_ns);
        message->phases_ns = steps[i].account.phases_ns;
        message->n_counters = counters_stored_count(steps[i].counters);
        message->counters = steps[i].counters;
        if (steps[i].sync_ns != message->phases_ns[PHASE_GPU_WAIT])
            PB_SET(message, sync_ns, steps[i].sync_ns);
        if (steps[i].is_deep)
            PB_SET(message, deep_steps, 1);
        stored_step_set_evaluation(message, steps[i].evaluation_ns);
    }
}

/* With the collectives that have ended, and the steps that had by `settled_ns`. */
static void hand_over(struct timeline *timeline, Pb__Record *record, uint64_t settled_ns)
{
    struct ended_step *steps = timeline->unsent.steps.items;
    size_t count = minus_or_zero(timeline->unsent.steps.count, MAX_HELD_STEPS);
    while (count < timeline->unsent.steps.count && steps[count].end_ns <= settled_ns)
        count++;
    gpu_correct_steps(timeline, steps, count);
    describe_steps(steps, count, record, &timeline->unsent.pool);
    record->collectives = timeline->unsent.collectives.items;
    record->n_collectives = timeline->unsent.collectives.count;
    if (timeline->observer.summary &&
        (record->n_steps || record->n_collectives || record->n_gpu_steps || record->window))
        timeline->observer.summary(timeline->observer.context, record);
    timeline->unsent.steps.count -= count;
    if (count)
        memmove(steps, steps + count, timeline->unsent.steps.count * sizeof *steps);
    timeline->unsent.collectives.count = 0;
    pool_free(&timeline->unsent.pool);
}

static void release_windows(struct timeline *timeline, uint64_t settled_ns)
{
    struct held_window *oldest = timeline->windows.held.items;
    while (timeline->windows.held.count &&
           (oldest->bounds.end_ns <= settled_ns || timeline->windows.held.count > MAX_HELD_WINDOWS)) {
        struct pool pool = {0};
        Pb__Record record = PB__RECORD__INIT;
        record.window = describe_held(timeline, oldest, &pool);
        hand_over(timeline, &record, 0);
        pool_free(&pool);
        tallies_free(&oldest->tallies);
        window_operators_free(oldest->bounds.operators);
        memmove(oldest, oldest + 1, --timeline->windows.held.count * sizeof *oldest);
    }
}

/* Starts both trees afresh, with the paths that are open. A turn's path continues its caller's, so it comes second. */
static void replant(struct timeline *timeline)
{
    release_windows(timeline, UINT64_MAX);
    timeline->windows.open.nodes_at_step_end = 0;
    tree_clear(&timeline->calls);
    tree_clear(&timeline->range_paths);
    for (int is_in_turn = 0; is_in_turn <= 1; is_in_turn++) {
        ARRAY_EACH (thread, &timeline->threads) {
            if (*thread && ((*thread)->autograd.caller != NULL) == is_in_turn) {
                thread_replant(timeline, *thread);
                ranges_replant(timeline, *thread);
            }
        }
    }
}

static bool is_crowded(const struct timeline *timeline)
{
    return tree_is_crowded(&timeline->calls) || tree_is_crowded(&timeline->range_paths);
}

static void window_close(struct timeline *timeline, uint64_t now_ns)
{
    struct pool pool = {0};
    Pb__Record record = PB__RECORD__INIT;
    if (timeline->gpu && timeline->observer.summary) {
        struct window_bounds bounds = present_bounds(timeline, now_ns);
        *ARRAY_PUSH(&timeline->windows.held) =
            (struct held_window){bounds, tallies_take(&timeline->calls, &timeline->names)};
        release_windows(timeline, 0);
    } else {
        if (timeline->observer.summary)
            record.window = window_describe(timeline, present_bounds(timeline, now_ns), &pool);
        hand_over(timeline, &record, UINT64_MAX);
        tallies_zero(&timeline->calls, &timeline->names);
        window_operators_free(timeline->windows.open.operators);
    }
    pool_free(&pool);

    timeline->windows.open.operators = NULL;
    timeline->windows.open.start_ns = now_ns;
    timeline->windows.open.first_step = timeline->steps.count;
    timeline->windows.open.begins_training = false;
    if (is_crowded(timeline))
        replant(timeline);
}

static uint64_t usual_length_ns(const struct timeline *timeline, uint64_t now_ns)
{
    uint64_t length_ns = minus_or_zero(now_ns, timeline->windows.first_ns) / WINDOWS_PER_AGE;
    return length_ns > NS_PER_S ? length_ns : NS_PER_S;
}

void window_after_step(struct timeline *timeline, const struct step_end *end)
{
    uint64_t now_ns = end->now_ns;
    uint64_t length_ns = minus_or_zero(now_ns, timeline->windows.open.start_ns),
             usual_ns = usual_length_ns(timeline, now_ns);
    timeline->windows.open.nodes_at_step_end = timeline->calls.nodes.count;
    if (timeline->steps.thread)
        timeline->windows.open.lead_ring = timeline->steps.thread->ring;
    uint32_t origin = steps_first_of_training(timeline), steps = timeline->steps.count - origin;
    bool has_doubled = steps >= 2 * minus_or_zero(timeline->windows.open.first_step, origin);
    bool may_end_warmup = steps <= STEPS_WITH_OWN_WINDOWS || timeline->steps.count == timeline->graphs.setup_steps;
    if (deep_takes_window_edge(timeline, end->step->is_deep) || has_doubled || may_end_warmup ||
        length_ns >= usual_ns || (end->is_unusual && length_ns >= usual_ns / 8))
        window_close(timeline, now_ns);
}

void window_begin_training(struct timeline *timeline, uint64_t now_ns)
{
    window_close(timeline, now_ns);
    timeline->windows.open.begins_training = true;
}

static void settle(struct timeline *timeline, uint64_t now_ns)
{
    struct pool pool = {0};
    Pb__Record record = PB__RECORD__INIT;
    uint64_t settled_ns = gpu_settle(timeline, now_ns, &record, &pool);
    hand_over(timeline, &record, settled_ns);
    pool_free(&pool);
    release_windows(timeline, settled_ns);
}

void timeline_summarize(struct timeline *timeline, uint64_t now_ns)
{
    settle(timeline, now_ns);
    /* Where there are steps, windows end with them if they can. */
    uint64_t longest_ns = 2 * (usual_length_ns(timeline, now_ns) + steps_median_ns(timeline));
    if (timeline->windows.first_ns &&
        (minus_or_zero(now_ns, timeline->windows.open.start_ns) >= longest_ns || is_crowded(timeline)))
        window_close(timeline, now_ns);
}

void windows_finish(struct timeline *timeline, uint64_t end_ns)
{
    settle(timeline, UINT64_MAX);
    window_close(timeline, end_ns);
    release_windows(timeline, UINT64_MAX);
}

void timeline_discard_summaries(struct timeline *timeline)
{
    hand_over(timeline, &(Pb__Record)PB__RECORD__INIT, UINT64_MAX);
    if (is_crowded(timeline))
        replant(timeline);
}

Pb__Window *timeline_preview_held_window(struct timeline *timeline, size_t index, struct pool *pool)
{
    return index < timeline->windows.held.count ? describe_held(timeline, &timeline->windows.held.items[index], pool)
                                                : NULL;
}

void timeline_preview(struct timeline *timeline, Pb__Record *record, struct pool *pool)
{
    record->window = window_describe(timeline, present_bounds(timeline, timeline->windows.open.start_ns), pool);
    size_t count = timeline->unsent.steps.count;
    struct ended_step *steps = pool_take(pool, count + 1, sizeof *steps);
    if (count)
        memcpy(steps, timeline->unsent.steps.items, count * sizeof *steps);
    count += steps_preview(timeline, &steps[count]);
    gpu_preview(timeline, steps, count, record, pool);
    describe_steps(steps, count, record, pool);
}
