/* Joining each GPU operation to its launch, and through that to a stack, a range, a phase and a step. Records come
 * late, never, or many to a launch, so a launch stays in the table until a newer one needs its slot. */
#include "collector/support/message.h"
#include "collector/timeline/gpu_state.h"
#include "collector/timeline/operator_table.h"
#include "proto/fields.h"

enum {
    LONGEST_QUICKEST_CALL_NS = 50000,
};

static struct gpu *gpu_of(struct timeline *timeline)
{
    if (timeline->gpu)
        return timeline->gpu;
    struct gpu *gpu = timeline->gpu = allocate(1, sizeof *gpu);
    gpu->launches = allocate(MAX_LAUNCHES, sizeof *gpu->launches);
    gpu->slot_of_correlation = allocate(CORRELATION_SLOTS, sizeof *gpu->slot_of_correlation);
    unfinished_forget(&gpu->unfinished);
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
    unfinished_forget(&gpu->unfinished);
    ARRAY_FREE(&gpu->unswept);
    ARRAY_FREE(&gpu->coverage.gaps);
    ledger_free(&gpu->ledger);
    free(gpu->launches);
    free(gpu->slot_of_correlation);
    free(gpu->host_log);
    free(gpu);
}

static struct gpu_launch *find_launch(struct gpu *gpu, uint32_t correlation)
{
    struct gpu_launch *launch = &gpu->launches[gpu->slot_of_correlation[correlation % CORRELATION_SLOTS]];
    return correlation && launch->correlation == correlation ? launch : NULL;
}

/* A non-blocking NCCL communicator launches from a new thread, for the one that called it. */
static struct thread *thread_launched_for(const struct timeline *timeline, struct thread *thread)
{
    struct thread *announcer = timeline->collectives.announcing_thread;
    bool is_new = thread->autograd.is_foreign && !thread->has_launched && thread->depth == 1;
    thread->has_launched = true;
    return is_new && announcer && announcer->nccl.collective.operation && !thread->nccl.collective.operation ? announcer
                                                                                                             : thread;
}

static void add_launch(struct timeline *timeline, struct thread *thread, uint32_t correlation, uint64_t flags)
{
    struct gpu *gpu = gpu_of(timeline);
    struct frame *call = top_frame(thread);
    if (flags & LAUNCH_FAILED) {
        struct gpu_launch *failed = find_launch(gpu, correlation);
        if (failed)
            failed->expects_record = false;
        return;
    }
    call->launch = ++gpu->launch_count;
    call->is_watched = thread->depth;
    struct gpu_launch *launch = &gpu->launches[call->launch % MAX_LAUNCHES];
    message_free(launch->collective);
    struct thread *author = thread_launched_for(timeline, thread);
    /* The phase of the code that made the call: a blocking copy is itself a wait. */
    const struct frame *caller = author != thread ? top_frame(author) : thread->depth ? call - 1 : call;
    uint32_t node =
        author != thread ? tree_child(&timeline->calls, caller->node, call->name, 0, tree_phase(caller)) : call->node;
    *launch = (struct gpu_launch){
        .time_ns = thread->depth ? call->entered_ns : thread->now,
        .collective = collectives_take_for_launch(author, strstr(call->name->text, "Launch")),
        .layer = layers_of_launch(timeline, author, caller),
        .link = operators_link_launch(timeline, author, call->launch),
        .correlation = correlation,
        .place = place_of(timeline, author, node),
        .phase = caller->phase,
        .expects_record = !(flags & LAUNCH_CAPTURED),
        .is_leads = is_lead_thread(timeline, owner_of(author)),
        .is_out_of_order = author->autograd.is_foreign && !author->autograd.caller && !is_lead_thread(timeline, author),
        .has_python_frames = thread->depth > 1,
    };
    if (launch->expects_record && launch->time_ns > gpu->last_launch_ns)
        gpu->last_launch_ns = launch->time_ns;
    gpu->slot_of_correlation[correlation % CORRELATION_SLOTS] = (uint16_t)(call->launch % MAX_LAUNCHES);
}

void gpu_call_ends(struct timeline *timeline, const struct thread *thread)
{
    const struct frame *call = top_frame(thread);
    struct gpu *gpu = timeline->gpu;
    if (!call->launch || gpu->launch_count - call->launch >= MAX_LAUNCHES)
        return;
    struct gpu_launch *launch = &gpu->launches[call->launch % MAX_LAUNCHES];
    uint64_t duration_ns = thread->now - call->entered_ns;
    uint32_t *quickest_ns = &call->name->quickest_ns;
    /* After an attach, the first calls that are seen may all be blocked. */
    if (!*quickest_ns || duration_ns < *quickest_ns)
        *quickest_ns = duration_ns < LONGEST_QUICKEST_CALL_NS ? (uint32_t)duration_ns + 1 : LONGEST_QUICKEST_CALL_NS;
    if (launch->is_leads && call->phase != PHASE_GPU_WAIT && call->phase != PHASE_COLLECTIVES)
        launch->excess_ns = minus_or_zero(duration_ns, 2 * (uint64_t)*quickest_ns);
}

void gpu_sync_ends(struct timeline *timeline, const struct thread *thread)
{
    if (timeline->gpu && is_lead_thread(timeline, owner_of(thread)))
        unfinished_note_sync(timeline->gpu, top_frame(thread)->entered_ns, thread->now);
}

/* Where the order of the threads' events was lost, a launch by one of autograd's still belongs to the backward pass
 * that the lead thread was waiting in. That is looked up only now, when that thread's events are sure to be here. */
static struct tree_place attribute(struct timeline *timeline, const struct gpu_launch *launch, enum phase *phase)
{
    struct tree_place place = launch->place;
    *phase = launch->phase;
    int64_t entry = launch->is_out_of_order ? host_entry_at(timeline->gpu, launch->time_ns) : -1;
    const struct host_entry *host = entry >= 0 ? &timeline->gpu->host_log[entry % HOST_LOG_LENGTH] : NULL;
    if (place.generation != place_generation(timeline))
        place = (struct tree_place){0};
    if (!host || !host->in_backward)
        return place;

    if (*phase != PHASE_COLLECTIVES)
        *phase = PHASE_BACKWARD;
    if (host->place.generation != place_generation(timeline))
        return place;
    place.range_node = (uint16_t)graft_path(&timeline->range_paths, host->place.range_node, place.range_node);
    if (!launch->has_python_frames && place.node != TREE_ROOT) {
        const struct node *nodes = timeline->calls.nodes.items, *waiting = &nodes[host->place.node];
        bool is_sample = waiting->name && name_kind_of(waiting->name->kind)->is_sample;
        place.node = (uint16_t)tree_child(&timeline->calls, is_sample ? waiting->parent : host->place.node,
                                          nodes[place.node].name, 0, PHASE_BACKWARD);
    }
    return place;
}

static void find_names(const struct timeline *timeline, struct tree_place place, struct gpu_operation *operation)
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

static void charge(struct timeline *timeline, struct name *name, struct tree_place place,
                   const struct gpu_operation *operation)
{
    uint64_t duration_ns = operation->end_ns - operation->start_ns;
    struct tallies *window = window_at(&timeline->windows, operation->launch_ns);
    tallies_add_to_name(window, name, (struct sums){.calls = 1, .gpu_ns = duration_ns});
    uint32_t node = tree_child(&timeline->calls, place.node, name, 0, operation->phase);
    if (node != place.node)
        tallies_add_to_node(window, &timeline->calls, node, (struct sums){.calls = 1, .self_ns = duration_ns});
    /* Its length is mostly that of the wait for other ranks, and says nothing of the range. */
    if (name->gpu_class == GPU_COMMUNICATION)
        return;

    /* Once for each name, however often it encloses the launch. */
    const struct node *paths = timeline->range_paths.nodes.items;
    struct name *charged[MAX_RANGES_AROUND_LAUNCH];
    size_t count = 0;
    for (uint32_t path = place.range_node, i = 0; path != TREE_ROOT && i < COUNT_OF(charged);
         path = paths[path].parent, i++) {
        if (!paths[path].name->mark) {
            paths[path].name->mark = 1;
            tallies_add_to_name(window, paths[path].name, (struct sums){.gpu_ns = duration_ns});
            charged[count++] = paths[path].name;
        }
    }
    while (count)
        charged[--count]->mark = 0;
}

/* An announced launch that turns out to be a copy is a collective on the GPU's copy engines. */
static bool communicates(const struct name *name, const struct gpu_launch *launch)
{
    return name->gpu_class == GPU_COMMUNICATION ||
           (name->gpu_class == GPU_COPY && launch && launch->collective && launch->collective->communicator);
}

static void charge_layer(struct timeline *timeline, const struct gpu_launch *launch,
                         const struct gpu_operation *operation)
{
    const struct host_stretch *stretch = pace_stretch_at(&timeline->gpu->ledger.pace, launch->time_ns);
    if (launch->layer.part != LAYER_PART_COUNT && !communicates(operation->name, launch) &&
        !(stretch && stretch->is_outside))
        layers_add_gpu_time(timeline, operation->layer, launch->layer.part, launch->time_ns,
                            operation->end_ns - operation->start_ns);
}

static void add_interval(struct timeline *timeline, const struct gpu_operation *operation, struct gpu_launch *launch,
                         struct tree_place place)
{
    enum gpu_class class = communicates(operation->name, launch) ? GPU_COMMUNICATION : operation->name->gpu_class;
    gpu_time_add(timeline, (struct gpu_interval){.start_ns = operation->start_ns,
                                                 .end_ns = operation->end_ns,
                                                 .launch_ns = operation->launch_ns,
                                                 .excess_ns = launch ? launch->excess_ns : 0,
                                                 .step = operation->step,
                                                 .place = place,
                                                 .gpu_class = class,
                                                 .phase = operation->phase,
                                                 .device = operation->device % MAX_DEVICES,
                                                 .is_kernel = operation->name->kind == PB__NAME_KIND__NAME_KERNEL,
                                                 .has_launch = launch,
                                                 .paces_host = launch && launch->is_leads && class == GPU_COMPUTE});
}

static const Pb__Collective *add_collective(struct timeline *timeline, const struct gpu_launch *launch,
                                            const struct gpu_operation *operation)
{
    Pb__Collective collective = collectives_of_kernel(launch ? launch->collective : NULL, operation);
    timeline->collectives.are_on_gpu = true;
    timeline->progress.last_ns =
        operation->end_ns > timeline->progress.last_ns ? operation->end_ns : timeline->progress.last_ns;
    return collectives_add(timeline, &collective);
}

static void add_operation(struct timeline *timeline, const uint64_t *args, uint64_t now_ns)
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
    struct gpu_launch *launch = find_launch(gpu, operation.correlation);
    struct tree_place place = {0};
    bool is_first_of_launch = launch && launch->expects_record;
    operation.launch_ns = launch ? launch->time_ns : args[GPU_ARG_START] ? operation.start_ns : now_ns;
    operation.step = steps_index_at(timeline, operation.launch_ns);
    if (launch) {
        uint64_t age = (gpu->launch_count - (uint64_t)(launch - gpu->launches)) % MAX_LAUNCHES;
        operation.launch = gpu->launch_count - age;
        place = attribute(timeline, launch, &operation.phase);
        operation.layer = layers_of_record(timeline, launch->layer);
        launch->expects_record = false;
    }
    if (!args[GPU_ARG_START])
        return unfinished_add(timeline, &operation, place, launch ? launch->collective : NULL, now_ns);
    if (operation.end_ns < operation.start_ns || operation.end_ns > INT64_MAX) {
        timeline->losses[LOSS_GPU_BAD_TIME]++;
        return;
    }

    uint64_t earliest_ns = operation.launch_ns < operation.start_ns ? operation.launch_ns : operation.start_ns;
    timeline->detail.earliest_ns =
        earliest_ns < timeline->detail.earliest_ns ? earliest_ns : timeline->detail.earliest_ns;
    charge(timeline, name, place, &operation);
    if (launch)
        operator_table_add_kernel(timeline, launch->link, &operation);
    unfinished_note_finished(timeline, &operation);
    add_interval(timeline, &operation, launch, place);
    if (launch) {
        charge_layer(timeline, launch, &operation);
        launch->excess_ns = 0;
    }
    if (name->gpu_class == GPU_COMMUNICATION || (is_first_of_launch && communicates(name, launch)))
        operation.collective = add_collective(timeline, launch, &operation);
    if (timeline->observer.gpu_operation) {
        find_names(timeline, place, &operation);
        if (launch)
            operator_table_explain(timeline, launch->link, &operation);
        timeline->observer.gpu_operation(timeline->observer.context, &operation);
    }
}

/* CUPTI's records come late, so the latest reserve says nothing of a time before it. */
static void raise_step_memory(struct timeline *timeline, uint64_t time_ns)
{
    if (!timeline->observer.summary)
        return;
    uint64_t total = 0;
    for (int i = 0; i < MAX_DEVICES; i++) {
        const struct device *device = &timeline->gpu->devices[i];
        uint64_t reserved = time_ns >= device->reserved_ns ? device->reserved_bytes : 0;
        total += device->bytes > reserved ? device->bytes : reserved;
    }
    struct gpu_step *step = gpu_step_in(&timeline->gpu->ledger.steps, steps_index_at(timeline, time_ns));
    step->device_bytes = total > step->device_bytes ? total : step->device_bytes;
}

/* CUPTI has no record of memory that is mapped piece by piece, as torch's expandable segments are. So a peak is at
 * least what torch has reserved. An imported trace counts tensors instead, and after a gap only what was traced counts.
 */
void gpu_take_reserve(struct timeline *timeline, uint64_t now_ns, uint32_t index, uint64_t bytes)
{
    struct gpu *gpu = timeline->gpu;
    if (!gpu || gpu->coverage.has_been_blind || gpu->counts_tensors)
        return;
    struct device *device = &gpu->devices[index % MAX_DEVICES];
    device->reserved_bytes = bytes;
    device->reserved_ns = now_ns;
    device->peak_bytes = bytes > device->peak_bytes ? bytes : device->peak_bytes;
    raise_step_memory(timeline, now_ns);
}

static void set_memory(struct timeline *timeline, const struct thread *thread, const struct note *note)
{
    struct gpu *gpu = gpu_of(timeline);
    uint32_t device = note->args[0] % MAX_DEVICES;
    uint64_t time_ns = note->arg_count > 2 && note->args[2] ? note->args[2] + gpu->clock_offset_ns : thread->now;
    gpu->counts_tensors = note->arg_count <= 2;
    gpu->devices[device].bytes = note->args[1];
    if (note->args[1] > gpu->devices[device].peak_bytes)
        gpu->devices[device].peak_bytes = note->args[1];
    raise_step_memory(timeline, time_ns);
    if (timeline->observer.gpu_memory)
        timeline->observer.gpu_memory(timeline->observer.context, time_ns, device, note->args[1]);
}

void gpu_apply(struct timeline *timeline, struct thread *thread, const struct note *note)
{
    if (note->type == NOTE_LAUNCH) {
        add_launch(timeline, thread, (uint32_t)note->args[0], note->args[1]);
    } else if (note->type == NOTE_GPU_OP) {
        add_operation(timeline, note->args, thread->now);
    } else if (note->type == NOTE_GPU_TRACING || note->type == NOTE_GPU_HELD) {
        gpu_of(timeline);
        tracing_apply(timeline, thread, note);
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

uint64_t gpu_settle(struct timeline *timeline, uint64_t now_ns, Pb__Record *record, struct pool *pool)
{
    if (!timeline->gpu)
        return UINT64_MAX;
    unfinished_review(timeline);
    return gpu_time_settle(timeline, now_ns, record, pool);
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

void gpu_describe(const struct timeline *timeline, Pb__Process *process, struct pool *pool)
{
    struct gpu *gpu = timeline->gpu;
    if (!gpu)
        return;
    PB_SET(process, launches, gpu->launch_count);
    PB_SET(process, setup_steps, timeline->graphs.setup_steps);
    process->unfinished = gpu->unfinished.launches;
    process->n_unfinished = gpu->unfinished.count;
    process->device_peak_bytes = pool_take(pool, MAX_DEVICES, sizeof(uint64_t));
    for (size_t device = 0; device < MAX_DEVICES; device++)
        if ((process->device_peak_bytes[device] = gpu->devices[device].peak_bytes))
            process->n_device_peak_bytes = device + 1;
    gaps_describe(timeline, process, pool);
}

uint64_t gpu_launch_count(const struct timeline *timeline)
{
    return timeline->gpu ? timeline->gpu->launch_count : 0;
}
