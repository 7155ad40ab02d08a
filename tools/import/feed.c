#include "tools/import/feed.h"

#include "collector/support/text.h"
#include "tools/import/blocks.h"
#include "tools/import/nccl.h"
#include "tools/import/nesting.h"

enum {
    LABELS_AROUND_NCCL = 4,
    FIRST_INVENTED_TID = 1 << 23, /* past Linux's own */
    MAX_AUTOGRAD_THREADS = 16,
    SIDE_OF_STEPS = 1,
    SIDE_OF_AUTOGRAD,
};

struct feed {
    struct trace *trace;
    struct recording *recording;
    struct rounds *rounds;
    struct nesting *threads, *lead; /* by number; `lead` is one of them, or NULL */
    ARRAY(struct nesting *) autograd;
    bool has_main_thread, has_gpu_model;
    struct block_table blocks;
    uint64_t reserved[LIMIT_POOLS]; /* as last told */
    struct trace_name *implied[FUNCTION_ROLE_COUNT];
};

static const struct trace_name *defined(struct feed *feed, struct trace_name *name)
{
    if (!name->is_defined) {
        Pb__Name message;
        trace_name_describe(&feed->trace->names, name, &message);
        timeline_define(feed->recording->timeline, &message);
        name->is_defined = true;
    }
    return name;
}

/* Plus 1, or 0. Kineto calls such a thread "thread 123 (pt_autograd_0)". */
static uint64_t autograd_device_of(const char *thread_name)
{
    static const char prefix[] = "pt_autograd_";
    const char *found = strstr(thread_name, prefix);
    return found ? (uint8_t)strtoul(found + strlen(prefix), NULL, 10) + 1U : 0;
}

/* The timeline takes a thread with no name for one of autograd's, which work for the backward pass. */
static void introduce(struct feed *feed, struct nesting *nesting, uint64_t time_ns)
{
    const struct trace_thread *thread = feed->trace->threads.items[nesting->ring];
    uint32_t tid = thread->tid ? thread->tid : FIRST_INVENTED_TID + thread->number;
    const char *name = thread->name && thread->name[0] ? thread->name : "thread";
    bool is_named = thread->runs_python && !thread->runs_backward && nesting != feed->lead;
    if (nesting == feed->lead || thread->runs_backward)
        rounds_set_side(feed->rounds, nesting->ring, nesting == feed->lead ? SIDE_OF_STEPS : SIDE_OF_AUTOGRAD);
    if (nesting != feed->lead && thread->runs_backward && feed->autograd.count < MAX_AUTOGRAD_THREADS)
        *ARRAY_PUSH(&feed->autograd) = nesting;
    nesting->now_ns = time_ns;
    nesting_write(nesting, (struct round_record){
                               .kind = EVENT_NOTE,
                               .note = NOTE_THREAD,
                               .args = {nesting == feed->lead && !feed->has_main_thread ? feed->trace->pid : tid,
                                        nesting == feed->lead ? 0 : autograd_device_of(name)},
                               .arg_count = 2,
                               .text = is_named ? name : NULL,
                               .text_length = is_named ? strlen(name) : 0});
    if (nesting == feed->lead && feed->trace->counts[TRACE_OPERATOR])
        nesting_write(nesting, (struct round_record){
                                   .kind = EVENT_NOTE, .note = NOTE_DEEP, .args = {DEEP_THROUGHOUT}, .arg_count = 1});
}

/* The timeline tells phases by frames. In a trace without any, a frame stands for the labels and operators of a role.
 */
static struct trace_name *implied_frame(struct feed *feed, enum function_role role)
{
    if (!feed->implied[role])
        feed->implied[role] = trace_names_imply(&feed->trace->names, role);
    return feed->implied[role];
}

static void begin_frame(struct feed *feed, struct nesting *nesting, struct trace_name *name,
                        const struct trace_event *event)
{
    bool steps_optimizer = name->role == ROLE_OPTIMIZER_STEP && feed->trace->steps_by_optimizers;
    struct span span = {
        .name = defined(feed, name), .end_ns = event->end_ns, .is_step = name->role == ROLE_STEP || steps_optimizer};
    /* A trace does not tell optimizers apart, except by their names. */
    if (nesting_begin(nesting, STACK_FRAMES, event->start_ns, span) && steps_optimizer)
        nesting_write(nesting, (struct round_record){
                                   .kind = EVENT_NOTE, .note = NOTE_OPTIMIZER, .args = {event->name}, .arg_count = 1});
}

static bool is_pass(enum function_role role)
{
    return role == ROLE_FORWARD || role == ROLE_BACKWARD;
}

/* ROLE_FORWARD, ROLE_BACKWARD or ROLE_NONE. On a GPU the backward pass runs on threads of its own, while the lead
 * thread waits in it. */
static enum function_role pass_shown_by(const struct feed *feed, const struct trace_event *event)
{
    const struct trace_thread *thread = feed->trace->threads.items[event->track];
    enum function_role role = trace_name_of(feed->trace, event)->role;
    if (thread != feed->trace->lead)
        return thread->runs_backward && event->kind == TRACE_OPERATOR ? ROLE_BACKWARD : ROLE_NONE;
    if (is_pass(role))
        return role;
    return event->flags & TRACE_RECORDS_GRADIENT ? ROLE_FORWARD : ROLE_NONE;
}

static void infer_pass(struct feed *feed, const struct trace_event *event)
{
    enum function_role pass = pass_shown_by(feed, event);
    struct nesting *lead = feed->lead;
    if (!pass || !lead || !lead->now_ns)
        return;
    nesting_catch_up(lead, event->start_ns);
    const struct span *top = nesting_top(lead, STACK_FRAMES);
    if (top && top->name == feed->implied[pass]) {
        nesting_extend(lead, event->end_ns);
        return;
    }
    nesting_advance(lead, event->start_ns);
    top = nesting_top(lead, STACK_FRAMES);
    /* Only a step has passes inside it, or an optimizer's step with a closure. */
    if (!top || top->name->role == ROLE_STEP || top->name->role == ROLE_OPTIMIZER_STEP)
        nesting_begin(lead, STACK_FRAMES, event->start_ns,
                      (struct span){.name = defined(feed, implied_frame(feed, pass)),
                                    .end_ns = event->end_ns,
                                    .is_inferred = true});
}

static void infer_frames(struct feed *feed, struct nesting *nesting, const struct trace_event *event)
{
    enum function_role role = trace_name_of(feed->trace, event)->role;
    if (role && !is_pass(role))
        begin_frame(feed, nesting, implied_frame(feed, role), event);
    else
        infer_pass(feed, event);
}

static void feed_label(struct feed *feed, struct nesting *nesting, const struct trace_event *event)
{
    const struct trace *trace = feed->trace;
    const struct trace_name *name = trace_name_of(trace, event);
    /* profiler.step() opens a step at once, so a loop that ends while it records leaves one with nothing in it. */
    if (name->meaning == MEANS_PROFILER_STEP && event->start_ns == trace->base_ns + trace->last_step_ns &&
        trace->last_work_ns && trace->last_work_ns < trace->last_step_ns && trace->lead &&
        trace->lead->profiler_steps > 1)
        return;
    nesting_begin(nesting, STACK_LABELS, event->start_ns,
                  (struct span){.name = name,
                                .end_ns = event->end_ns,
                                .is_step = is_step_marker(trace->step_marker, name->text)});
}

/* Frames that a live recording lacks, and that would be miscounted: a module's call twice, the engine as a hook. */
static bool is_redundant(const struct trace *trace, const struct trace_name *name)
{
    return name->meaning == MEANS_ENGINE_BUILTIN || (name->meaning == MEANS_MODULE_DETAIL && trace->has_module_calls);
}

static uint8_t collective_of_labels(const struct nesting *nesting)
{
    size_t depth = nesting->stacks[STACK_LABELS].count;
    for (size_t i = depth; i-- > minus_or_zero(depth, LABELS_AROUND_NCCL);) {
        const struct trace_name *label = nesting->stacks[STACK_LABELS].items[i].name;
        if (label->meaning == MEANS_COLLECTIVE)
            return nccl_collective_of(label->text);
    }
    return 0;
}

static void announce_collective(struct nesting *nesting, const struct trace_event *call)
{
    uint8_t collective = call->collective ? call->collective : collective_of_labels(nesting);
    if (collective)
        nesting_write(nesting, (struct round_record){.kind = EVENT_NOTE,
                                                     .note = NOTE_NCCL,
                                                     .args = {call->group, call->bytes},
                                                     .arg_count = 2,
                                                     .text = nccl_collective_name(collective),
                                                     .text_length = strlen(nccl_collective_name(collective))});
}

static void feed_cuda_call(struct feed *feed, struct nesting *nesting, const struct trace_event *event)
{
    struct trace_name *name = trace_name_of(feed->trace, event);
    /* As in a live recording, a copy to the host is a wait: that is where loss.item() spends its time. */
    if (event->flags & TRACE_COPIES_TO_HOST) {
        if (!name->as_sync) {
            name->as_sync = trace_names_add(&feed->trace->names, TRACE_CUDA_CALL, name->text, name->length);
            name->as_sync->meaning = MEANS_SYNC;
        }
        name = name->as_sync;
    }
    if (!nesting_begin(nesting, STACK_FRAMES, event->start_ns,
                       (struct span){.name = defined(feed, name), .end_ns = event->end_ns}))
        return;
    if (event->flags & TRACE_LAUNCHES_NCCL)
        announce_collective(nesting, event);
    if (event->correlation && (event->flags & TRACE_HAS_GPU_WORK || name->meaning == MEANS_LAUNCH)) {
        bool is_graph = strstr(name->text, "Graph");
        nesting_write(nesting, (struct round_record){.kind = EVENT_NOTE,
                                                     .note = NOTE_LAUNCH,
                                                     .args = {event->correlation, LAUNCH_GRAPH},
                                                     .arg_count = 1 + is_graph});
    }
}

/* Each thread numbers its own forward operators, and a trace tells only which number a node's thread has. So nodes find
 * those of the lead thread alone. */
static void feed_operator(struct feed *feed, struct nesting *nesting, const struct trace_event *event)
{
    const struct trace_name *name = defined(feed, trace_name_of(feed->trace, event));
    if (!nesting_begin(nesting, STACK_OPERATORS, event->start_ns, (struct span){.name = name, .end_ns = event->end_ns}))
        return;
    struct input_reader inputs = input_table_get(&feed->trace->inputs, event->call.inputs);
    struct round_record record = {
        .kind = EVENT_NOTE,
        .note = NOTE_OPERATOR,
        .args = {[OPERATOR_ARG_NAME] = name->id, [OPERATOR_ARG_IDENTITY] = nesting->stacks[STACK_OPERATORS].count},
        .arg_count = OPERATOR_ARG_LINE,
        .text = (const char *)inputs.next,
        .text_length = (size_t)(inputs.end - inputs.next)};
    if (event->call.sequence && name->meaning != MEANS_NODE_EVALUATION) {
        record.arg_count = OPERATOR_ARG_COUNT;
        record.args[OPERATOR_ARG_SEQUENCE] = event->call.sequence;
        record.args[OPERATOR_ARG_IS_NODE] = event->call.forward_thread != 0;
        record.args[OPERATOR_ARG_THREAD] = event->call.forward_thread ? event->call.forward_thread
                                           : nesting == feed->lead    ? feed->trace->forward_thread
                                                                      : FIRST_INVENTED_TID + nesting->ring;
    }
    nesting_write(nesting, record);
}

static void feed_block(struct feed *feed, const struct trace_event *event)
{
    struct nesting *nesting = &feed->threads[event->track];
    if (!nesting->now_ns)
        introduce(feed, nesting, event->start_ns);
    struct round_record record = {.kind = EVENT_NOTE, .note = NOTE_BLOCK, .arg_count = BLOCK_ARG_COUNT};
    feed->trace->untracked_blocks += !block_table_apply(&feed->blocks, event, record.args);
    if (record.args[BLOCK_ARG_VERSION])
        nesting_write_at(nesting, event->start_ns, record);
}

static void feed_host_event(struct feed *feed, const struct trace_event *event)
{
    struct nesting *nesting = &feed->threads[event->track];
    struct trace_name *name = trace_name_of(feed->trace, event);
    if (!nesting->now_ns)
        introduce(feed, nesting, event->start_ns);
    if (!feed->trace->counts[TRACE_PYTHON])
        infer_frames(feed, nesting, event);

    if (event->kind == TRACE_LABEL)
        feed_label(feed, nesting, event);
    else if (event->kind == TRACE_CUDA_CALL)
        feed_cuda_call(feed, nesting, event);
    else if (event->kind == TRACE_OPERATOR)
        feed_operator(feed, nesting, event);
    else if (!is_redundant(feed->trace, name))
        begin_frame(feed, nesting, name, event);
}

static void write_on_gpu_ring(struct feed *feed, const struct trace_event *event, struct round_record record)
{
    record.time_ns = event->due_ns;
    record.kind = EVENT_NOTE;
    rounds_add(feed->rounds, GPU_RING, &record);
}

static void feed_totals(struct feed *feed, const struct trace_event *event)
{
    uint64_t pool = event->device, allocated = event->totals.allocated, reserved = event->totals.reserved;
    if (pool != HOST_POOL)
        write_on_gpu_ring(
            feed, event, (struct round_record){.note = NOTE_GPU_MEMORY, .args = {pool - 1, allocated}, .arg_count = 2});
    if (pool != HOST_POOL && reserved != feed->reserved[pool])
        write_on_gpu_ring(feed, event,
                          (struct round_record){
                              .note = NOTE_RESERVE, .args = {pool, reserved, feed->trace->gpu_bytes}, .arg_count = 3});
    feed->reserved[pool] = reserved;
    if (event->flags & TRACE_IS_REFUSED)
        write_on_gpu_ring(feed, event,
                          (struct round_record){.note = NOTE_NO_MEMORY,
                                                .args = {pool, event->totals.refused, allocated, reserved},
                                                .arg_count = pool == HOST_POOL ? 2 : 4});
}

static void feed_gpu_work(struct feed *feed, const struct trace_event *event)
{
    const char *model = feed->trace->gpu_model;
    if (model && !feed->has_gpu_model)
        write_on_gpu_ring(feed, event,
                          (struct round_record){.note = NOTE_GPU_MODEL, .text = model, .text_length = strlen(model)});
    feed->has_gpu_model = true;
    struct round_record record = {.note = NOTE_GPU_OP, .arg_count = GPU_ARG_COUNT};
    record.args[GPU_ARG_NAME] = defined(feed, trace_name_of(feed->trace, event))->id;
    record.args[GPU_ARG_START] = event->start_ns;
    record.args[GPU_ARG_DURATION] = event->end_ns - event->start_ns;
    record.args[GPU_ARG_CORRELATION] = event->correlation;
    record.args[GPU_ARG_DEVICE] = event->device;
    record.args[GPU_ARG_STREAM] = event->track;
    record.args[GPU_ARG_BYTES] = event->bytes;
    record.args[GPU_ARG_GRAPH] = event->graph;
    write_on_gpu_ring(feed, event, record);
}

static void feed_events(struct feed *feed)
{
    struct trace *trace = feed->trace;
    for (struct trace_event event; !*trace->stop && sorter_take(trace->events, &event);) {
        event.due_ns += trace->base_ns;
        event.start_ns += trace->base_ns;
        event.end_ns += trace->base_ns;
        /* Everything else is placed by the lead thread's steps and phases, so that thread may not fall behind.
         * Nor may autograd's, whose calls end before the pass does. */
        ARRAY_EACH (nesting, &feed->autograd)
            nesting_catch_up(*nesting, event.due_ns);
        if (feed->lead)
            nesting_catch_up(feed->lead, event.due_ns);
        if (event.kind < TRACE_KERNEL)
            feed_host_event(feed, &event);
        else if (is_gpu_work(event.kind))
            feed_gpu_work(feed, &event);
        else if (event.flags & TRACE_IS_BLOCK)
            feed_block(feed, &event);
        else
            feed_totals(feed, &event);

        if (rounds_is_full(feed->rounds)) {
            for (size_t i = 0; i < trace->threads.count; i++)
                nesting_catch_up(&feed->threads[i], event.due_ns);
            rounds_end(feed->rounds);
            if (store_error(feed->recording->store))
                return;
        }
    }
}

uint64_t feed_trace(struct trace *trace, struct recording *recording)
{
    struct feed feed = {.trace = trace,
                        .recording = recording,
                        .rounds = rounds_new(recording),
                        .threads = allocate(trace->threads.count, sizeof *feed.threads)};
    ARRAY_EACH (thread, &trace->threads) {
        feed.threads[(*thread)->number] = (struct nesting){.rounds = feed.rounds, .ring = (*thread)->number};
        feed.lead = *thread == trace->lead ? &feed.threads[(*thread)->number] : feed.lead;
        feed.has_main_thread |= (*thread)->events && (*thread)->tid == trace->pid;
    }

    timeline_expect_updates(recording->timeline);
    feed_events(&feed);

    uint64_t shortened = 0;
    for (struct nesting *nesting = feed.threads; nesting < feed.threads + trace->threads.count; nesting++) {
        nesting_advance(nesting, trace->base_ns + trace->last_ns);
        rounds_end(feed.rounds);
        shortened += nesting->shortened;
        trace->losses[LOSS_TOO_DEEP] += nesting->too_deep;
        nesting_free(nesting);
    }
    rounds_end(feed.rounds);
    rounds_free(feed.rounds);
    block_table_free(&feed.blocks);
    ARRAY_FREE(&feed.autograd);
    free(feed.threads);
    return shortened;
}
