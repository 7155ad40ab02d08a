/* Joining each GPU operation to its launch, and through that to a stack, a range, a phase and a step. Records come
 * late, never, or many to a launch, so a launch stays in the table until a newer one needs its slot. */
#include "collector/timeline/gpu.h"

#include "collector/timeline/message.h"
#include "proto/fields.h"

enum {
    MAX_RANGES_AROUND_LAUNCH = 64
};

static struct place place_of(const struct timeline *timeline, const struct thread *thread, uint32_t node)
{
    uint32_t range_node = thread->ranges.count ? thread->ranges.items[thread->ranges.count - 1].node : TREE_ROOT;
    return (struct place){(uint16_t)node, (uint16_t)range_node, place_generation(timeline)};
}

void gpu_log_host(struct timeline *timeline, const struct thread *thread, uint64_t since_ns, const struct frame *frame,
                  uint32_t node)
{
    if (!timeline->gpu || !is_lead_thread(timeline, thread))
        return;
    struct gpu *gpu = timeline->gpu;
    gpu->host_log[gpu->host_count++ % HOST_LOG_LENGTH] =
        (struct host_entry){since_ns, place_of(timeline, thread, node), frame->phase, frame->context & IN_BACKWARD};
}

static struct gpu *gpu_of(struct timeline *timeline)
{
    if (timeline->gpu)
        return timeline->gpu;
    struct gpu *gpu = timeline->gpu = allocate(1, sizeof *gpu);
    gpu->launches = allocate(MAX_LAUNCHES, sizeof *gpu->launches);
    gpu->slot_of_correlation = allocate(CORRELATION_SLOTS, sizeof *gpu->slot_of_correlation);
    gpu->host_log = allocate(HOST_LOG_LENGTH, sizeof *gpu->host_log);
    ARRAY_EACH (thread, &timeline->threads)
        if (*thread)
            gpu_log_host(timeline, *thread, (*thread)->event_ns, top_frame(*thread), top_frame(*thread)->node);
    return gpu;
}

void gpu_free(struct gpu *gpu)
{
    if (!gpu)
        return;
    for (size_t i = 0; i < MAX_LAUNCHES && i <= gpu->launch_count; i++)
        message_free(gpu->launches[i].collective);
    for (size_t i = 0; i < gpu->unfinished_count; i++)
        message_free(gpu->unfinished[i]);
    ARRAY_FREE(&gpu->unswept);
    ARRAY_FREE(&gpu->steps);
    free(gpu->launches);
    free(gpu->slot_of_correlation);
    free(gpu->host_log);
    free(gpu);
}

int64_t host_entry_at(const struct gpu *gpu, uint64_t time_ns)
{
    uint64_t oldest = minus_or_zero(gpu->host_count, HOST_LOG_LENGTH), low = oldest, high = gpu->host_count;
    while (low < high) {
        uint64_t middle = low + (high - low) / 2;
        if (gpu->host_log[middle % HOST_LOG_LENGTH].time_ns <= time_ns)
            low = middle + 1;
        else
            high = middle;
    }
    return low > oldest ? (int64_t)low - 1 : -1;
}

static struct launch *find_launch(struct gpu *gpu, uint32_t correlation)
{
    struct launch *launch = &gpu->launches[gpu->slot_of_correlation[correlation % CORRELATION_SLOTS]];
    return correlation && launch->correlation == correlation ? launch : NULL;
}

static void add_launch(struct timeline *timeline, struct thread *thread, uint32_t correlation, uint64_t flags)
{
    struct gpu *gpu = gpu_of(timeline);
    struct frame *call = top_frame(thread);
    if (flags & LAUNCH_FAILED) {
        struct launch *failed = find_launch(gpu, correlation);
        if (failed)
            failed->expects_record = false;
        return;
    }
    call->launch = ++gpu->launch_count;
    struct launch *launch = &gpu->launches[call->launch % MAX_LAUNCHES];
    message_free(launch->collective);
    /* The phase of the code that made the call: a blocking copy is itself a wait. */
    const struct frame *caller = thread->depth ? call - 1 : call;
    *launch = (struct launch){
        .time_ns = thread->depth ? call->entered_ns : thread->now,
        .collective = collectives_take_for_launch(thread),
        .correlation = correlation,
        .place = place_of(timeline, thread, call->node),
        .phase = caller->phase,
        .expects_record = !(flags & LAUNCH_CAPTURED),
        .from_foreign_thread = !thread->name && !is_lead_thread(timeline, thread),
        .has_python_frames = thread->depth > 1,
    };
    gpu->slot_of_correlation[correlation % CORRELATION_SLOTS] = (uint16_t)(call->launch % MAX_LAUNCHES);
}

static uint32_t graft(struct tree *tree, uint32_t under, uint32_t path)
{
    if (path == TREE_ROOT)
        return under;
    struct node node = tree->nodes.items[path];
    return tree_child(tree, graft(tree, under, node.parent), node.name, 0, 0);
}

/* Autograd's threads work for the backward pass that the lead thread is waiting in. That is looked up only now, when
 * the lead thread's events of that time are sure to have arrived. */
static struct place attribute(struct timeline *timeline, const struct launch *launch, enum phase *phase)
{
    struct place place = launch->place;
    *phase = launch->phase;
    int64_t entry = launch->from_foreign_thread ? host_entry_at(timeline->gpu, launch->time_ns) : -1;
    const struct host_entry *host = entry >= 0 ? &timeline->gpu->host_log[entry % HOST_LOG_LENGTH] : NULL;
    if (place.generation != place_generation(timeline))
        place = (struct place){0};
    if (!host || !host->in_backward)
        return place;

    if (*phase != PHASE_COLLECTIVES)
        *phase = PHASE_BACKWARD;
    if (host->place.generation != place_generation(timeline))
        return place;
    place.range_node = (uint16_t)graft(&timeline->range_paths, host->place.range_node, place.range_node);
    if (!launch->has_python_frames && place.node != TREE_ROOT) {
        const struct node *nodes = timeline->calls.nodes.items, *waiting = &nodes[host->place.node];
        bool is_sample = waiting->name == timeline->names.asleep || waiting->name == timeline->names.running;
        place.node = (uint16_t)tree_child(&timeline->calls, is_sample ? waiting->parent : host->place.node,
                                          nodes[place.node].name, 0, PHASE_BACKWARD);
    }
    return place;
}

static void find_names(const struct timeline *timeline, struct place place, struct gpu_operation *operation)
{
    const struct node *nodes = timeline->calls.nodes.items;
    for (uint32_t node = place.node, line = 0; node != TREE_ROOT; line = nodes[node].line, node = nodes[node].parent) {
        const struct name *name = nodes[node].name;
        bool is_better = name->kind == PB__NAME_KIND__NAME_PYTHON &&
                         (!operation->function || name->origin > operation->function->origin);
        if (is_better) {
            operation->function = name;
            operation->line = line;
        }
        if (!operation->module && name->module[0])
            operation->module = name;
    }
    operation->node = place.node;
    operation->range = timeline->range_paths.nodes.items[place.range_node].name;
}

static void charge(struct timeline *timeline, struct name *name, struct place place,
                   const struct gpu_operation *operation)
{
    uint64_t duration_ns = operation->end_ns - operation->start_ns;
    name->calls++;
    name->gpu_ns += duration_ns;
    uint32_t node = tree_child(&timeline->calls, place.node, name, 0, operation->phase);
    if (node != place.node) {
        timeline->calls.nodes.items[node].calls++;
        timeline->calls.nodes.items[node].self_ns += duration_ns;
    }

    /* Once for each name, however often it encloses the launch. */
    const struct node *paths = timeline->range_paths.nodes.items;
    struct name *charged[MAX_RANGES_AROUND_LAUNCH];
    size_t count = 0;
    for (uint32_t path = place.range_node, i = 0; path != TREE_ROOT && i < COUNT_OF(charged);
         path = paths[path].parent, i++) {
        if (!paths[path].name->mark) {
            paths[path].name->mark = 1;
            paths[path].name->gpu_ns += duration_ns;
            charged[count++] = paths[path].name;
        }
    }
    while (count)
        charged[--count]->mark = 0;
}

static void keep_unfinished(struct timeline *timeline, struct place place, const struct gpu_operation *operation)
{
    struct pool pool = {0};
    Pb__UnfinishedLaunch unfinished = PB__UNFINISHED_LAUNCH__INIT;
    unfinished.kernel = operation->name->text;
    PB_SET(&unfinished, launch_ns, operation->launch ? operation->launch_ns : UINT64_MAX);
    PB_SET(&unfinished, stream, operation->stream);
    const struct node *nodes = timeline->calls.nodes.items;
    for (uint32_t node = place.node; nodes[node].parent != TREE_ROOT; node = nodes[node].parent)
        unfinished.n_frames++;
    unfinished.frames = pool_take(&pool, unfinished.n_frames, sizeof *unfinished.frames);
    uint32_t node = place.node;
    for (size_t depth = unfinished.n_frames, line = 0; depth--; line = nodes[node].line, node = nodes[node].parent)
        unfinished.frames[depth] = stack_frame_of(nodes[node].name, (uint32_t)line, &pool);

    /* The earliest are kept, in order: the rest only queue behind them. */
    struct gpu *gpu = timeline->gpu;
    Pb__UnfinishedLaunch *carried = message_copy(&unfinished);
    for (size_t i = 0; i < gpu->unfinished_count; i++) {
        if (carried->launch_ns < gpu->unfinished[i]->launch_ns) {
            Pb__UnfinishedLaunch *later = gpu->unfinished[i];
            gpu->unfinished[i] = carried;
            carried = later;
        }
    }
    if (gpu->unfinished_count < MAX_UNFINISHED)
        gpu->unfinished[gpu->unfinished_count++] = carried;
    else
        message_free(carried);
    pool_free(&pool);
}

static void add_operation(struct timeline *timeline, const uint64_t *args)
{
    struct gpu *gpu = gpu_of(timeline);
    struct name *name = use_name(timeline, args[GPU_ARG_NAME]);
    struct gpu_operation operation = {
        .name = name,
        .start_ns = args[GPU_ARG_START] + gpu->clock_offset_ns,
        .end_ns = args[GPU_ARG_START] + gpu->clock_offset_ns + args[GPU_ARG_DURATION],
        .bytes = args[GPU_ARG_BYTES],
        .device = (uint32_t)args[GPU_ARG_DEVICE],
        .stream = (uint32_t)args[GPU_ARG_STREAM],
        .correlation = (uint32_t)args[GPU_ARG_CORRELATION],
        .graph = (uint32_t)args[GPU_ARG_GRAPH],
        .phase = PHASE_OTHER,
    };
    struct launch *launch = find_launch(gpu, operation.correlation);
    struct place place = {0};
    if (launch) {
        uint64_t age = (gpu->launch_count - (uint64_t)(launch - gpu->launches)) % MAX_LAUNCHES;
        operation.launch = gpu->launch_count - age;
        operation.launch_ns = launch->time_ns;
        place = attribute(timeline, launch, &operation.phase);
        launch->expects_record = false;
    }
    if (!args[GPU_ARG_START]) {
        keep_unfinished(timeline, place, &operation);
        return;
    }
    if (operation.end_ns < operation.start_ns || operation.end_ns > INT64_MAX) {
        timeline->losses[LOSS_GPU_BAD_TIME]++;
        return;
    }

    operation.step = steps_index_at(timeline, launch ? launch->time_ns : operation.start_ns);
    uint64_t earliest_ns = launch && launch->time_ns < operation.start_ns ? launch->time_ns : operation.start_ns;
    timeline->earliest_ns = earliest_ns < timeline->earliest_ns ? earliest_ns : timeline->earliest_ns;
    charge(timeline, name, place, &operation);
    gpu_time_add(timeline, &operation);
    if (name->gpu_class == GPU_COMMUNICATION)
        operation.collective = collectives_add_kernel(timeline, launch ? launch->collective : NULL, &operation);
    if (timeline->observer.gpu_operation) {
        find_names(timeline, place, &operation);
        timeline->observer.gpu_operation(timeline->observer.context, &operation);
    }
}

static void set_memory(struct timeline *timeline, const struct thread *thread, const struct note *note)
{
    struct gpu *gpu = gpu_of(timeline);
    uint32_t device = note->args[0] % MAX_DEVICES;
    uint64_t time_ns = note->arg_count > 2 && note->args[2] ? note->args[2] + gpu->clock_offset_ns : thread->now;
    gpu->device_bytes[device] = note->args[1];
    uint64_t total = 0;
    for (int i = 0; i < MAX_DEVICES; i++)
        total += gpu->device_bytes[i];
    struct gpu_step *step = gpu_step_in(&gpu->steps, steps_index_at(timeline, time_ns));
    step->device_bytes = total > step->device_bytes ? total : step->device_bytes;
    if (timeline->observer.gpu_memory)
        timeline->observer.gpu_memory(timeline->observer.context, time_ns, device, note->args[1]);
}

void gpu_apply(struct timeline *timeline, struct thread *thread, const struct note *note)
{
    if (note->type == NOTE_LAUNCH) {
        add_launch(timeline, thread, (uint32_t)note->args[0], note->args[1]);
    } else if (note->type == NOTE_GPU_OP) {
        add_operation(timeline, note->args);
    } else if (note->type == NOTE_GPU_MEMORY) {
        set_memory(timeline, thread, note);
    } else {
        /* Each pair is off by the microseconds between its two readings. Following that noise would move operations
         * against each other, so the offset changes only when it is clearly wrong. */
        enum {
            PAIR_NOISE_NS = 5000
        };
        struct gpu *gpu = gpu_of(timeline);
        uint64_t offset_ns = thread->now - note->args[0];
        if (!gpu->has_clock || offset_ns - gpu->clock_offset_ns + PAIR_NOISE_NS > 2 * PAIR_NOISE_NS)
            gpu->clock_offset_ns = offset_ns;
        gpu->has_clock = true;
    }
}

bool gpu_clock_offset(const struct timeline *timeline, uint64_t *offset_ns)
{
    *offset_ns = timeline->gpu ? timeline->gpu->clock_offset_ns : 0;
    return timeline->gpu && timeline->gpu->has_clock;
}

void gpu_count_undelivered(struct timeline *timeline)
{
    for (size_t i = 0; timeline->gpu && i < MAX_LAUNCHES && i <= timeline->gpu->launch_count; i++)
        timeline->losses[LOSS_GPU_UNDELIVERED] += timeline->gpu->launches[i].expects_record;
}

void gpu_describe(const struct timeline *timeline, Pb__Process *process)
{
    if (!timeline->gpu)
        return;
    PB_SET(process, launches, timeline->gpu->launch_count);
    process->unfinished = timeline->gpu->unfinished;
    process->n_unfinished = timeline->gpu->unfinished_count;
}
