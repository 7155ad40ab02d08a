/* Busy and idle time. Operations overlap, and arrive out of order, so they wait a while and are then swept in order of
 * their starts. The sweep keeps three unions: of computation, of that and communication, and of everything. Exposed
 * communication and exposed copies are the differences between them. */
#include "collector/timeline/gpu.h"
#include "proto/fields.h"

enum {
    MAX_UNSWEPT = 1 << 16,
    SWEEP_LAG_MS = 2000
};

struct gpu_step *gpu_step_in(gpu_steps *steps, int32_t step)
{
    /* Nearly always one of the last few. A step that is listed twice adds up all the same. */
    for (size_t i = steps->count; i > minus_or_zero(steps->count, 8); i--)
        if (steps->items[i - 1].step == step)
            return &steps->items[i - 1];
    struct gpu_step *added = ARRAY_PUSH(steps);
    added->step = step;
    return added;
}

/* Shares an idle gap out among the places where the lead thread was meanwhile. */
static void explain_gap(struct timeline *timeline, struct gpu_step *step, uint64_t from_ns, uint64_t to_ns,
                        bool is_final)
{
    const struct gpu *gpu = timeline->gpu;
    int64_t entry = host_entry_at(gpu, to_ns), oldest = (int64_t)minus_or_zero(gpu->host_count, HOST_LOG_LENGTH);
    for (; entry >= oldest && to_ns > from_ns; entry--) {
        const struct host_entry *host = &gpu->host_log[entry % HOST_LOG_LENGTH];
        uint64_t overlap_ns = minus_or_zero(to_ns, host->time_ns > from_ns ? host->time_ns : from_ns);
        step->idle_during_ns[host->phase] += overlap_ns;
        if (is_final && host->place.generation == place_generation(timeline))
            timeline->calls.nodes.items[host->place.node].gpu_idle_ns += overlap_ns;
        to_ns -= overlap_ns;
    }
    step->idle_during_ns[PHASE_OTHER] += to_ns - from_ns;
}

static void sweep_interval(struct timeline *timeline, struct sweep *sweep, gpu_steps *steps,
                           const struct gpu_interval *interval, bool is_final)
{
    struct gpu_step *step = gpu_step_in(steps, interval->step);
    uint64_t busy_until_ns = sweep->covered_until_ns[GPU_COPY];
    if (busy_until_ns && interval->start_ns > busy_until_ns) {
        step->idle_ns += (int64_t)(interval->start_ns - busy_until_ns);
        explain_gap(timeline, step, busy_until_ns, interval->start_ns, is_final);
    }
    for (enum gpu_class level = interval->gpu_class; level <= GPU_COPY; level++) {
        uint64_t *until_ns = &sweep->covered_until_ns[level];
        step->covered_ns[level] +=
            minus_or_zero(interval->end_ns, interval->start_ns > *until_ns ? interval->start_ns : *until_ns);
        *until_ns = interval->end_ns > *until_ns ? interval->end_ns : *until_ns;
    }
}

static int compare_starts(const void *a, const void *b)
{
    return COMPARE(((const struct gpu_interval *)a)->start_ns, ((const struct gpu_interval *)b)->start_ns);
}

static void sweep_first(struct timeline *timeline, size_t count)
{
    struct gpu *gpu = timeline->gpu;
    for (size_t i = 0; i < count; i++)
        sweep_interval(timeline, &gpu->sweep, &gpu->steps, &gpu->unswept.items[i], true);
    gpu->unswept.count -= count;
    if (count)
        memmove(gpu->unswept.items, gpu->unswept.items + count, gpu->unswept.count * sizeof *gpu->unswept.items);
}

void gpu_time_add(struct timeline *timeline, const struct gpu_operation *operation)
{
    struct gpu *gpu = timeline->gpu;
    struct gpu_step *step = gpu_step_in(&gpu->steps, operation->step);
    step->operations++;
    step->kernels += operation->name->kind == PB__NAME_KIND__NAME_KERNEL;
    step->unattributed += !operation->launch;
    step->launched_ns[operation->phase] += operation->end_ns - operation->start_ns;

    *ARRAY_PUSH(&gpu->unswept) =
        (struct gpu_interval){operation->start_ns, operation->end_ns, operation->step, operation->name->gpu_class};
    if (gpu->unswept.count == MAX_UNSWEPT) {
        ARRAY_SORT(&gpu->unswept, compare_starts);
        sweep_first(timeline, MAX_UNSWEPT / 2);
    }
}

static void describe_steps(const gpu_steps *steps, Pb__Record *record, struct pool *pool)
{
    record->n_gpu_steps = steps->count;
    record->gpu_steps = pool_messages(pool, &pb__gpu_step__descriptor, steps->count);
    struct gpu_step *copies = pool_take(pool, steps->count, sizeof *copies);
    for (size_t i = 0; i < steps->count; i++) {
        Pb__GpuStep *message = record->gpu_steps[i];
        struct gpu_step *step = &copies[i];
        *step = steps->items[i];
        PB_SET(message, step, step->step);
        PB_SET(message, kernels, step->kernels);
        PB_SET(message, operations, step->operations);
        PB_SET(message, unattributed, step->unattributed);
        PB_SET(message, compute_ns, step->covered_ns[GPU_COMPUTE]);
        PB_SET(message, compute_or_comm_ns, step->covered_ns[GPU_COMMUNICATION]);
        PB_SET(message, busy_ns, step->covered_ns[GPU_COPY]);
        PB_SET(message, idle_ns, step->idle_ns);
        PB_SET(message, device_bytes, step->device_bytes);
        message->launched_ns = step->launched_ns;
        message->idle_during_ns = step->idle_during_ns;
        message->n_launched_ns = message->n_idle_during_ns = PHASE_COUNT;
    }
}

void gpu_summarize(struct timeline *timeline, enum gpu_settling settling, Pb__Record *record, struct pool *pool)
{
    struct gpu *gpu = timeline->gpu;
    if (!gpu)
        return;
    ARRAY_SORT(&gpu->unswept, compare_starts);
    if (settling == GPU_PREVIEW) {
        struct sweep sweep = gpu->sweep;
        gpu_steps steps = {0};
        ARRAY_EACH (interval, &gpu->unswept)
            sweep_interval(timeline, &sweep, &steps, interval, false);
        describe_steps(&steps, record, pool);
        ARRAY_FREE(&steps);
        return;
    }

    size_t count = gpu->unswept.count;
    if (count && settling == GPU_SETTLE_OLD) {
        uint64_t horizon_ns = minus_or_zero(gpu->unswept.items[count - 1].start_ns, SWEEP_LAG_MS * NS_PER_MS);
        while (count && gpu->unswept.items[count - 1].start_ns > horizon_ns)
            count--;
    }
    sweep_first(timeline, count);
    describe_steps(&gpu->steps, record, pool);
    gpu->steps.count = 0;
}
