/* From a job's work to its steps, GPU figures, collectives and call trees. */
#include "collector/support/text.h"
#include "proto/arch/clock.h"
#include "proto/counters.h"
#include "proto/fields.h"
#include "proto/os/hash.h"
#include "tests/support/sketch/state.h"

enum {
    MOST_NODES = 256,
    LEAD_THREAD = 1
};

static const double VARIATION = 0.004;

uint64_t sketch_work_ns(const struct sketch *job, const struct work *work, uint32_t rank, uint32_t step)
{
    if (!is_among(work->ranks, rank) || step < work->from || (work->to && step >= work->to) ||
        (work->every && (step - work->from) % work->every))
        return 0;
    if (work->is_on_random_rank && (hash_bytes(&step, sizeof step, 0) >> 32) % job->outline.ranks != rank)
        return 0;
    const uint64_t place[] = {job->first_id, (uint64_t)(work - job->works.items), rank, step};
    double deviation = (double)(int32_t)hash_bytes(place, sizeof place, 0) / INT32_MAX;
    return (uint64_t)(1e6 * (work->ms + work->growth_ms * (step - work->from)) * (1 + VARIATION * deviation));
}

static uint64_t own_work_ns(const struct sketch *job, uint32_t rank, uint32_t step)
{
    uint64_t ns = 0;
    ARRAY_EACH (work, &job->works)
        ns += work->is_in_worker || work->thread ? 0 : sketch_work_ns(job, work, rank, step);
    return ns;
}

static bool has_all_reduce(const struct sketch *job)
{
    return job->outline.ranks > 1 && !job->outline.runs_apart;
}

void sketch_time_steps(struct sketch *job)
{
    const struct outline *outline = &job->outline;
    job->start_ns = allocate(outline->steps + 1, sizeof *job->start_ns);
    job->longest_ns = allocate(outline->steps, sizeof *job->longest_ns);
    job->start_ns[0] = (SKETCH_START_S + SKETCH_STARTUP_S) * NS_PER_S + (uint64_t)(1e9 * outline->start_s);
    for (uint32_t step = 0; step < outline->steps; step++) {
        for (uint32_t rank = 0; rank < outline->ranks; rank++) {
            uint64_t ns = own_work_ns(job, rank, step);
            job->longest_ns[step] = ns > job->longest_ns[step] ? ns : job->longest_ns[step];
        }
        job->start_ns[step + 1] = job->start_ns[step] + job->longest_ns[step] +
                                  (has_all_reduce(job) ? (uint64_t)(1e6 * outline->transfer_ms) : 0);
    }
}

uint64_t sketch_step_start_ns(const struct sketched_process *process, uint32_t step)
{
    return process->job->start_ns[step] + process->skew_ns;
}

static uint64_t idle_part_ns(const struct work *work, uint64_t ns)
{
    return (uint64_t)((double)ns * (work->gpu_idle_ms / work->ms));
}

static void add_work(const struct work *work, uint64_t ns, Pb__Step *step, Pb__GpuStep *gpu)
{
    step->end_ns += ns;
    if (work->phase == PHASE_EVALUATION)
        return;
    enum phase phase = work->phase < FINE_PHASE_COUNT ? work->phase : PHASE_OTHER;
    uint64_t idle_ns = idle_part_ns(work, ns);
    step->phases_ns[phase] += ns;
    if (work->makes_deep && ns)
        PB_SET(step, deep_steps, 1);
    step->compile_ns += work->phase == PHASE_COMPILE ? ns : 0;
    step->sync_ns += work->state == WORK_SYNC ? ns : 0;
    step->run_delay_ns += work->state == WORK_WITHOUT_CORE ? ns : 0;
    gpu->kernels += ns > idle_ns;
    gpu->compute_ns += ns - idle_ns;
    gpu->launched_ns[phase == PHASE_CHECKPOINT || phase == PHASE_LOGGING ? PHASE_FORWARD : phase] += ns - idle_ns;
    gpu->idle_ns += (int64_t)idle_ns;
    gpu->idle_during_ns[phase] += idle_ns;
}

static void add_all_reduce(const struct sketched_process *process, Pb__Step *step, Pb__GpuStep *gpu,
                           Pb__Collective *collective)
{
    const struct outline *outline = &process->job->outline;
    collective->operation = "all_reduce";
    collective->group = "0";
    PB_SET(collective, sequence, step->index);
    PB_SET(collective, group_size, outline->ranks + outline->absent_ranks);
    PB_SET(collective, step, (int32_t)step->index);
    PB_SET(collective, entry_ns, step->end_ns);
    PB_SET(collective, end_ns, sketch_step_start_ns(process, step->index + 1));
    PB_SET(collective, on_gpu, outline->has_gpu);
    uint64_t ns = collective->end_ns - collective->entry_ns;
    step->phases_ns[outline->has_gpu ? PHASE_GPU_WAIT : PHASE_COLLECTIVES] += ns;
    step->end_ns += ns;
    gpu->kernels++;
    gpu->launched_ns[PHASE_COLLECTIVES] += ns;
    gpu->compute_or_comm_ns = ns;
}

static void fill_step(const struct sketched_process *process, const Pb__Record *record, uint32_t index, uint32_t number,
                      uint64_t *run_delay_ns)
{
    const struct sketch *job = process->job;
    Pb__Step *step = record->steps[index];
    Pb__GpuStep *gpu = record->gpu_steps[index];
    uint64_t *phases = pool_take(process->pool, 3 * FINE_PHASE_COUNT, sizeof *phases);
    step->n_phases_ns = gpu->n_launched_ns = gpu->n_idle_during_ns = FINE_PHASE_COUNT;
    step->phases_ns = phases;
    gpu->launched_ns = phases + FINE_PHASE_COUNT;
    gpu->idle_during_ns = phases + 2 * FINE_PHASE_COUNT;
    step->has_compile_ns = step->has_sync_ns = gpu->has_kernels = gpu->has_compute_ns = gpu->has_idle_ns = true;
    PB_SET(step, index, number);
    PB_SET(step, start_ns, sketch_step_start_ns(process, number));
    PB_SET(step, end_ns, step->start_ns);
    PB_SET(step, run_delay_ns, *run_delay_ns);
    ARRAY_EACH (work, &job->works)
        if (!work->is_in_worker && !work->thread)
            add_work(work, sketch_work_ns(job, work, process->rank, number), step, gpu);
    if (has_all_reduce(job))
        add_all_reduce(process, step, gpu, record->collectives[index]);
    *run_delay_ns = step->run_delay_ns;
    if (job->outline.repeated_reductions || job->outline.level) {
        step->n_counters = COUNTER_COUNT;
        step->counters = pool_take(process->pool, COUNTER_COUNT, sizeof *step->counters);
        for (enum counter_id id = 0; job->outline.level && id < COUNTER_COUNT; id++)
            step->counters[id] = job->outline.level(process->rank, number, id);
        step->counters[COUNTER_REPEATED_REDUCTIONS] = job->outline.repeated_reductions;
    }
    PB_SET(gpu, step, (int32_t)number);
    PB_SET(gpu, operations, gpu->kernels);
    PB_SET(gpu, compute_or_comm_ns, gpu->compute_or_comm_ns + gpu->compute_ns);
    PB_SET(gpu, busy_ns, gpu->compute_or_comm_ns);
    if (!number)
        PB_SET(gpu, device_bytes, UINT64_C(40) << 30);
}

/* Each stage hands its output to the next at once, as the step begins. */
static void add_transfers(const struct sketched_process *process, Pb__Record *record)
{
    const struct outline *outline = &process->job->outline;
    uint32_t width = outline->ranks / outline->stages;
    Pb__Collective **all = pool_messages(process->pool, &pb__collective__descriptor, 3 * record->n_steps);
    size_t count = 0;
    for (size_t i = 0; i < record->n_steps; i++) {
        const Pb__Step *step = record->steps[i];
        for (int is_send = process->rank < width; is_send <= (process->rank + width < outline->ranks); is_send++) {
            Pb__Collective *transfer = all[count++];
            transfer->operation = is_send ? "send" : "recv";
            transfer->group = "0";
            PB_SET(transfer, step, (int32_t)step->index);
            PB_SET(transfer, entry_ns, step->start_ns + (uint64_t)is_send);
            PB_SET(transfer, end_ns, transfer->entry_ns + 1);
            PB_SET(transfer, precedes_forward, !is_send);
            if (is_send) {
                PB_SET(transfer, send_peer, process->rank + width);
                PB_SET(transfer, send_sequence, step->index);
            } else {
                PB_SET(transfer, recv_peer, process->rank - width);
                PB_SET(transfer, recv_sequence, step->index);
            }
        }
        all[count++] = record->collectives[i];
    }
    record->collectives = all;
    record->n_collectives = count;
}

struct sketched_node {
    size_t parent;
    Pb__Name *name;
    uint32_t line;
    enum phase phase;
    uint64_t calls, total_ns, self_ns, gpu_idle_ns;
};

/* Each node has a row of its own among the totals. Returns its index. */
static size_t add_node(Pb__Window *window, struct sketched_node node)
{
    size_t at = window->n_node_name;
    if (at == MOST_NODES)
        abort();
    window->n_names = window->n_calls = window->n_total_ns = window->n_self_ns = window->n_gpu_ns = at + 1;
    window->n_node_name = window->n_node_parent = window->n_node_line = window->n_node_phase = at + 1;
    window->n_node_calls = window->n_node_self_ns = window->n_node_gpu_idle_ns = at + 1;
    window->names[at] = node.name;
    window->calls[at] = window->node_calls[at] = node.calls;
    window->total_ns[at] = node.total_ns;
    window->node_name[at] = (uint32_t)at;
    window->node_parent[at] = (uint32_t)(at - node.parent);
    window->node_line[at] = node.line;
    window->node_phase[at] = node.phase;
    window->node_self_ns[at] = node.self_ns;
    window->node_gpu_idle_ns[at] = node.gpu_idle_ns;
    return at;
}

static Pb__Name *leaf_name(const struct work *work, struct pool *pool)
{
    if (work->phase == PHASE_GC)
        return sketch_name(PB__NAME_KIND__NAME_GC, "garbage collection", pool);
    if (work->state == WORK_SYNC)
        return sketch_name(PB__NAME_KIND__NAME_CUDA_SYNC, "cudaStreamSynchronize", pool);
    if (work->phase == PHASE_GPU_WAIT)
        return sketch_name(PB__NAME_KIND__NAME_BLOCKED, "", pool);
    bool is_asleep = work->state == WORK_ASLEEP || work->state == WORK_STALL;
    return sketch_name(is_asleep ? PB__NAME_KIND__NAME_ASLEEP : PB__NAME_KIND__NAME_RUNNING, "", pool);
}

static void add_path(const struct sketched_process *process, Pb__Window *window, const struct work *work,
                     uint64_t calls, uint64_t ns)
{
    struct pool *pool = process->pool;
    const char *below = work->is_in_worker ? "fetch (torch/utils/data/_utils/fetch.py:50) > " : "";
    const Pb__ThreadStack *stack = sketch_stack(pool_keep(pool, text_format("%s%s", below, work->stack)), pool);
    struct sketched_node node = {.phase = work->phase, .calls = calls, .total_ns = ns};
    if (work->thread)
        node.parent = add_node(window, (struct sketched_node){.parent = window->n_node_name,
                                                              .name = window->names[0],
                                                              .line = LEAD_THREAD + work->thread,
                                                              .phase = PHASE_OTHER});
    for (size_t i = 0; i < stack->n_frames; i++) {
        node.name = stack->frames[i]->name;
        node.phase = i < work->outer_frames ? PHASE_OTHER : work->phase;
        node.parent = add_node(window, node);
        node.line = stack->frames[i]->line;
    }
    window->self_ns[node.parent] = ns;
    node.name = leaf_name(work, pool);
    node.total_ns = 0;
    node.self_ns = ns;
    node.gpu_idle_ns = idle_part_ns(work, ns);
    add_node(window, node);
    if (!process->job->outline.has_gpu || work->is_in_worker)
        return;
    node.name = sketch_name(PB__NAME_KIND__NAME_KERNEL, "gemm", pool);
    node.self_ns -= node.gpu_idle_ns;
    node.gpu_idle_ns = 0;
    window->gpu_ns[add_node(window, node)] = node.self_ns;
}

static Pb__Window *window_of(const struct sketched_process *process, uint32_t first, uint32_t end)
{
    struct pool *pool = process->pool;
    Pb__Window *window = pool_message(pool, &pb__window__descriptor);
    uint64_t **sums[] = {&window->calls,      &window->total_ns,     &window->self_ns,         &window->gpu_ns,
                         &window->node_calls, &window->node_self_ns, &window->node_gpu_idle_ns};
    uint32_t **keys[] = {&window->node_parent, &window->node_name, &window->node_line, &window->node_phase};
    for (size_t i = 0; i < COUNT_OF(sums); i++)
        *sums[i] = pool_take(pool, MOST_NODES, sizeof(uint64_t));
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        *keys[i] = pool_take(pool, MOST_NODES, sizeof(uint32_t));
    window->names = pool_take(pool, MOST_NODES, sizeof *window->names);
    PB_SET(window, start_ns, sketch_step_start_ns(process, first));
    PB_SET(window, end_ns, sketch_step_start_ns(process, end));
    PB_SET(window, first_step, process->is_worker ? 0 : first);
    PB_SET(window, end_step, process->is_worker ? 0 : end);
    PB_SET(window, lead_thread, LEAD_THREAD);
    add_node(window, (struct sketched_node){.name = sketch_name(PB__NAME_KIND__NAME_THREAD, "MainThread", pool),
                                            .line = LEAD_THREAD,
                                            .phase = PHASE_OTHER});
    if (process->job->outline.ends_first_step_late) {
        first += first == 1;
        end += end == 1;
    }
    ARRAY_EACH (work, &process->job->works) {
        uint64_t calls = 0, ns = 0;
        for (uint32_t step = first; step < end && work->is_in_worker == process->is_worker; step++) {
            uint64_t in_step_ns = sketch_work_ns(process->job, work, process->rank, step);
            calls += in_step_ns > 0;
            ns += in_step_ns;
        }
        if (calls)
            add_path(process, window, work, calls, ns);
    }
    return window;
}

Pb__Record sketch_steps(const struct sketched_process *process, uint32_t first, uint32_t end, uint64_t *run_delay_ns)
{
    Pb__Record record = PB__RECORD__INIT;
    record.window = window_of(process, first, end);
    if (process->is_worker)
        return record;
    record.n_steps = end - first;
    record.n_gpu_steps = process->job->outline.has_gpu ? record.n_steps : 0;
    record.n_collectives = has_all_reduce(process->job) ? record.n_steps : 0;
    record.steps = pool_messages(process->pool, &pb__step__descriptor, record.n_steps);
    record.gpu_steps = pool_messages(process->pool, &pb__gpu_step__descriptor, record.n_steps);
    record.collectives = pool_messages(process->pool, &pb__collective__descriptor, record.n_collectives);
    for (uint32_t step = first; step < end; step++)
        fill_step(process, &record, step - first, step, run_delay_ns);
    if (process->job->outline.stages)
        add_transfers(process, &record);
    return record;
}
