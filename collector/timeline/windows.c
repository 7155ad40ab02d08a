/* Summaries: steps and collectives as they end, and windows of totals and call trees.
 *
 * Windows are short at first, to keep warm-up apart, and grow with the age of the process, so their number grows only
 * with the logarithm of the run's length. An unusual step ends one early. */
#include "collector/timeline/state.h"
#include "proto/fields.h"

enum {
    WINDOWS_PER_AGE = 32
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

static void describe_totals(struct timeline *timeline, Pb__Window *window, struct pool *pool)
{
    size_t count = 0;
    ARRAY_EACH (name, &timeline->names.all)
        if ((*name)->mark || (*name)->calls || (*name)->total_ns || (*name)->gpu_ns)
            (*name)->mark = (uint32_t)++count;
    window->n_names = window->n_calls = window->n_total_ns = window->n_self_ns = window->n_gpu_ns = count;
    window->names = pool_messages(pool, &pb__name__descriptor, count);
    window->calls = pool_take(pool, count, sizeof(uint64_t));
    window->total_ns = pool_take(pool, count, sizeof(uint64_t));
    window->self_ns = pool_take(pool, count, sizeof(uint64_t));
    window->gpu_ns = pool_take(pool, count, sizeof(uint64_t));
    ARRAY_EACH (slot, &timeline->names.all) {
        const struct name *name = *slot;
        if (!name->mark)
            continue;
        name_describe(name, window->names[name->mark - 1]);
        window->calls[name->mark - 1] = name->calls;
        window->total_ns[name->mark - 1] = name->total_ns;
        window->self_ns[name->mark - 1] = name->self_ns;
        window->gpu_ns[name->mark - 1] = name->gpu_ns;
    }
}

/* `position` is each node's place in the window, from 1, or 0 for one that is left out. */
static void describe_tree(const struct tree *tree, const uint32_t *position, size_t count, Pb__Window *window,
                          struct pool *pool)
{
    window->n_node_parent = window->n_node_name = window->n_node_line = window->n_node_phase = count;
    window->n_node_calls = window->n_node_self_ns = window->n_node_gpu_idle_ns = count;
    window->node_parent = pool_take(pool, count, sizeof(uint32_t));
    window->node_name = pool_take(pool, count, sizeof(uint32_t));
    window->node_line = pool_take(pool, count, sizeof(uint32_t));
    window->node_phase = pool_take(pool, count, sizeof(uint32_t));
    window->node_calls = pool_take(pool, count, sizeof(uint64_t));
    window->node_self_ns = pool_take(pool, count, sizeof(uint64_t));
    window->node_gpu_idle_ns = pool_take(pool, count, sizeof(uint64_t));
    for (size_t index = TREE_ROOT + 1; index < tree->nodes.count; index++) {
        const struct node *node = &tree->nodes.items[index];
        if (!position[index])
            continue;
        size_t i = position[index] - 1;
        window->node_parent[i] = node->parent == TREE_ROOT ? 0 : position[index] - position[node->parent];
        window->node_name[i] = node->name->mark - 1;
        window->node_line[i] = node->line;
        window->node_phase[i] = node->phase;
        window->node_calls[i] = node->calls;
        window->node_self_ns[i] = node->self_ns;
        window->node_gpu_idle_ns[i] = node->gpu_idle_ns;
    }
}

static Pb__Window *describe_window(struct timeline *timeline, uint64_t now_ns, struct pool *pool)
{
    add_open_frames_to_totals(timeline);
    Pb__Window *window = pool_message(pool, &pb__window__descriptor);
    ARRAY_EACH (thread, &timeline->threads) {
        if (*thread && is_lead_thread(timeline, *thread))
            timeline->lead_ring = (*thread)->ring;
        if (*thread && (*thread)->now > now_ns)
            now_ns = (*thread)->now;
    }
    PB_SET(window, lead_thread, timeline->lead_ring);
    PB_SET(window, start_ns, timeline->window_start_ns);
    PB_SET(window, end_ns, now_ns);
    PB_SET(window, first_step, timeline->window_first_step);
    PB_SET(window, end_step, timeline->step_count);

    const struct tree *tree = &timeline->calls;
    uint32_t *position = pool_take(pool, tree->nodes.count, sizeof *position);
    for (size_t index = tree->nodes.count - 1; index > TREE_ROOT; index--) {
        const struct node *node = &tree->nodes.items[index];
        if (position[index] || node->calls || node->self_ns || node->gpu_idle_ns)
            position[index] = position[node->parent] = node->name->mark = 1;
    }
    size_t count = 0;
    for (size_t index = TREE_ROOT + 1; index < tree->nodes.count; index++)
        position[index] = position[index] ? (uint32_t)++count : 0;

    for (size_t index = timeline->nodes_at_step_end; index && index < tree->nodes.count; index++)
        PB_SET(window, nodes_after_steps, window->nodes_after_steps + (position[index] != 0));

    describe_totals(timeline, window, pool);
    describe_tree(tree, position, count, window, pool);
    ARRAY_EACH (name, &timeline->names.all)
        (*name)->mark = 0;
    return window;
}

static void hand_over(struct timeline *timeline, Pb__Record *record)
{
    record->steps = timeline->unsent_steps.items;
    record->n_steps = timeline->unsent_steps.count;
    record->collectives = timeline->unsent_collectives.items;
    record->n_collectives = timeline->unsent_collectives.count;
    if (timeline->observer.summary &&
        (record->n_steps || record->n_collectives || record->n_gpu_steps || record->window))
        timeline->observer.summary(timeline->observer.context, record);
    timeline->unsent_steps.count = timeline->unsent_collectives.count = 0;
    pool_free(&timeline->unsent_pool);
}

/* Starts both trees afresh, with the paths that are open. */
static void replant(struct timeline *timeline)
{
    timeline->nodes_at_step_end = 0;
    tree_clear(&timeline->calls);
    tree_clear(&timeline->range_paths);
    ARRAY_EACH (slot, &timeline->threads) {
        struct thread *thread = *slot;
        if (!thread)
            continue;
        uint32_t node = TREE_ROOT;
        for (struct frame *frame = thread->frames; frame <= top_frame(thread); frame++) {
            if (frame == thread->frames || !(frame[-1].context & frame->context & FOLDED))
                node = tree_child(&timeline->calls, node, frame->name, frame->line, tree_phase(frame));
            frame->node = node;
        }
        thread->charged_node = node;
        ranges_replant(timeline, thread);
    }
}

static bool is_crowded(const struct timeline *timeline)
{
    return tree_is_crowded(&timeline->calls) || tree_is_crowded(&timeline->range_paths);
}

void window_close(struct timeline *timeline, uint64_t now_ns)
{
    struct pool pool = {0};
    Pb__Record record = PB__RECORD__INIT;
    record.window = timeline->observer.summary ? describe_window(timeline, now_ns, &pool) : NULL;
    hand_over(timeline, &record);
    pool_free(&pool);

    timeline->window_start_ns = now_ns;
    timeline->window_first_step = timeline->step_count;
    ARRAY_EACH (name, &timeline->names.all)
        (*name)->calls = (*name)->total_ns = (*name)->self_ns = (*name)->gpu_ns = 0;
    ARRAY_EACH (node, &timeline->calls.nodes)
        node->calls = node->self_ns = node->gpu_idle_ns = 0;
    if (is_crowded(timeline))
        replant(timeline);
}

static uint64_t usual_length_ns(const struct timeline *timeline, uint64_t now_ns)
{
    uint64_t length_ns = minus_or_zero(now_ns, timeline->first_ns) / WINDOWS_PER_AGE;
    return length_ns > NS_PER_S ? length_ns : NS_PER_S;
}

void window_after_step(struct timeline *timeline, uint64_t now_ns, bool is_unusual)
{
    uint64_t length_ns = minus_or_zero(now_ns, timeline->window_start_ns), usual_ns = usual_length_ns(timeline, now_ns);
    timeline->nodes_at_step_end = timeline->calls.nodes.count;
    bool has_doubled = timeline->step_count >= 2 * timeline->window_first_step;
    if (has_doubled || length_ns >= usual_ns || (is_unusual && length_ns >= usual_ns / 8))
        window_close(timeline, now_ns);
}

void timeline_summarize(struct timeline *timeline, uint64_t now_ns)
{
    struct pool pool = {0};
    Pb__Record record = PB__RECORD__INIT;
    gpu_summarize(timeline, GPU_SETTLE_OLD, &record, &pool);
    hand_over(timeline, &record);
    pool_free(&pool);

    /* Where there are steps, windows end with them if they can. */
    uint64_t longest_ns = 2 * (usual_length_ns(timeline, now_ns) + steps_median_ns(timeline));
    if (timeline->first_ns && (minus_or_zero(now_ns, timeline->window_start_ns) >= longest_ns || is_crowded(timeline)))
        window_close(timeline, now_ns);
}

void timeline_discard_summaries(struct timeline *timeline)
{
    hand_over(timeline, &(Pb__Record)PB__RECORD__INIT);
    if (is_crowded(timeline))
        replant(timeline);
}

void timeline_preview(struct timeline *timeline, Pb__Record *record, struct pool *pool)
{
    record->window = describe_window(timeline, timeline->window_start_ns, pool);
    record->steps = pool_messages(pool, &pb__step__descriptor, 1);
    record->n_steps = steps_preview(timeline, record->steps[0], pool);
    gpu_summarize(timeline, GPU_PREVIEW, record, pool);
}
