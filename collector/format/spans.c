#include "collector/format/spans.h"

#include <math.h>

#include "collector/format/phase.h"
#include "collector/format/stored_step.h"
#include "collector/support/pool.h"
#include "proto/arch/clock.h"
#include "proto/fields.h"

enum {
    MOST_WAITING = 1024,
    UNMERGED_TAIL = 32, /* too few to tell a new level from noise */
    SHORTEST_LIMIT = 16,
};

/* What lies where in a span's sums. Those before *_COMPARED say how alike two spans are. */
enum {
    STEP_EVALUATION = FINE_PHASE_COUNT,
    STEP_COMPARED,
    STEP_COMPILE = STEP_COMPARED,
    STEP_SYNC,
    STEP_DEEP,
};
enum {
    GPU_COMPUTE,
    GPU_COMMUNICATION,
    GPU_COPY,
    GPU_IDLE,
    GPU_COMPARED,
    GPU_KERNELS = GPU_COMPARED,
    GPU_OPERATIONS,
    GPU_UNATTRIBUTED,
    GPU_LAUNCHED,
    GPU_IDLE_DURING = GPU_LAUNCHED + FINE_PHASE_COUNT,
};
_Static_assert(GPU_IDLE_DURING + FINE_PHASE_COUNT <= SPAN_SUMS, "a span holds every sum");

static struct span span_of_step(const Pb__Step *step)
{
    struct span span = {.first = step->index,
                        .count = span_length(step->count),
                        .start_ns = step->start_ns,
                        .end_ns = step->end_ns,
                        .most_bytes = step->resident_bytes,
                        .run_delay_ns = step->run_delay_ns,
                        .sums = {[STEP_COMPILE] = step->compile_ns, [STEP_DEEP] = step->deep_steps}};
    fine_phases_add(span.sums, step->phases_ns, step->n_phases_ns);
    counters_load(span.counters, step->counters, step->n_counters);
    span.sums[STEP_SYNC] = step->has_sync_ns ? step->sync_ns : span.sums[PHASE_GPU_WAIT];
    span.sums[STEP_EVALUATION] = stored_step_evaluation_ns(step);
    return span;
}

static void describe_step(struct span *span, Pb__Step *step)
{
    PB_SET(step, index, (uint32_t)span->first);
    PB_SET(step, start_ns, span->start_ns);
    PB_SET(step, end_ns, span->end_ns);
    PB_SET(step, compile_ns, span->sums[STEP_COMPILE]);
    PB_SET(step, resident_bytes, span->most_bytes);
    PB_SET(step, run_delay_ns, span->run_delay_ns);
    step->n_phases_ns = fine_phases_stored_count(span->sums);
    step->phases_ns = span->sums;
    stored_step_set_evaluation(step, span->sums[STEP_EVALUATION]);
    step->counters = span->counters;
    step->n_counters = counters_stored_count(span->counters);
    if (span->sums[STEP_SYNC] != span->sums[PHASE_GPU_WAIT])
        PB_SET(step, sync_ns, span->sums[STEP_SYNC]);
    if (span->sums[STEP_DEEP])
        PB_SET(step, deep_steps, (uint32_t)span->sums[STEP_DEEP]);
    if (span->count > 1)
        PB_SET(step, count, span->count);
}

static struct span span_of_gpu_step(const Pb__GpuStep *step)
{
    struct span span = {.first = step->step,
                        .count = step->step < 0 ? 1 : span_length(step->count),
                        .stays_exact = step->step < WARMUP_STEPS,
                        .most_bytes = step->device_bytes,
                        .sums = {[GPU_COMPUTE] = step->compute_ns,
                                 [GPU_COMMUNICATION] = step->compute_or_comm_ns - step->compute_ns,
                                 [GPU_COPY] = step->busy_ns - step->compute_or_comm_ns,
                                 [GPU_IDLE] = (uint64_t)step->idle_ns,
                                 [GPU_KERNELS] = step->kernels,
                                 [GPU_OPERATIONS] = step->operations,
                                 [GPU_UNATTRIBUTED] = step->unattributed}};
    fine_phases_add(span.sums + GPU_LAUNCHED, step->launched_ns, step->n_launched_ns);
    fine_phases_add(span.sums + GPU_IDLE_DURING, step->idle_during_ns, step->n_idle_during_ns);
    return span;
}

static void describe_gpu_step(struct span *span, Pb__GpuStep *step)
{
    PB_SET(step, step, (int32_t)span->first);
    PB_SET(step, kernels, span->sums[GPU_KERNELS]);
    PB_SET(step, operations, span->sums[GPU_OPERATIONS]);
    PB_SET(step, unattributed, span->sums[GPU_UNATTRIBUTED]);
    PB_SET(step, compute_ns, span->sums[GPU_COMPUTE]);
    PB_SET(step, compute_or_comm_ns, step->compute_ns + span->sums[GPU_COMMUNICATION]);
    PB_SET(step, busy_ns, step->compute_or_comm_ns + span->sums[GPU_COPY]);
    PB_SET(step, idle_ns, (int64_t)span->sums[GPU_IDLE]);
    PB_SET(step, device_bytes, span->most_bytes);
    step->launched_ns = span->sums + GPU_LAUNCHED;
    step->idle_during_ns = span->sums + GPU_IDLE_DURING;
    step->n_launched_ns = fine_phases_stored_count(step->launched_ns);
    step->n_idle_during_ns = fine_phases_stored_count(step->idle_during_ns);
    if (span->count > 1)
        PB_SET(step, count, span->count);
}

/* The record borrows from the spans. */
static Pb__Record record_of(struct span *spans, size_t count, bool is_gpu, struct pool *pool)
{
    Pb__Record record = PB__RECORD__INIT;
    record.n_steps = is_gpu ? 0 : count;
    record.n_gpu_steps = is_gpu ? count : 0;
    record.steps = pool_messages(pool, &pb__step__descriptor, record.n_steps);
    record.gpu_steps = pool_messages(pool, &pb__gpu_step__descriptor, record.n_gpu_steps);
    for (size_t i = 0; i < count; i++) {
        if (is_gpu)
            describe_gpu_step(&spans[i], record.gpu_steps[i]);
        else
            describe_step(&spans[i], record.steps[i]);
    }
    return record;
}

static void emit(const struct span_series *series, struct span *spans, size_t count)
{
    struct pool pool = {0};
    Pb__Record record = record_of(spans, count, series->is_gpu, &pool);
    if (count)
        series->emit(series->context, &record);
    pool_free(&pool);
}

/* The squared error that merging would add to the steps, in units of a step. */
static double cost_of_merging(const struct span_series *series, const struct span *a, const struct span *b)
{
    uint64_t longest = (uint64_t)SHORTEST_LIMIT << series->level, count = (uint64_t)a->count + b->count;
    bool differ_in_kind = !series->is_gpu && (!a->sums[STEP_COMPILE] != !b->sums[STEP_COMPILE] ||
                                              !a->sums[STEP_DEEP] != !b->sums[STEP_DEEP]);
    if (a->stays_exact || b->stays_exact || a->first + a->count != b->first || count > longest ||
        count > LONGEST_SPAN || (differ_in_kind && series->level < MAX_SPAN_LEVEL / 2))
        return INFINITY;
    double squares = 0, a_ns = 0, b_ns = 0;
    for (int i = 0; i < (series->is_gpu ? GPU_COMPARED : STEP_COMPARED); i++) {
        double in_a = (double)(int64_t)a->sums[i] / a->count, in_b = (double)(int64_t)b->sums[i] / b->count;
        squares += (in_a - in_b) * (in_a - in_b);
        a_ns += in_a;
        b_ns += in_b;
    }
    double step_ns = fmax(fmin(a_ns, b_ns), NS_PER_MS);
    return squares / (step_ns * step_ns) * a->count * b->count / (double)count;
}

static void add_sums(struct span *sum, const struct span *part)
{
    for (int i = 0; i < SPAN_SUMS; i++)
        sum->sums[i] += part->sums[i];
    sum->most_bytes = part->most_bytes > sum->most_bytes ? part->most_bytes : sum->most_bytes;
}

/* Merges each pair that costs no more than the limit, nor than the next pair. Returns whether there was any. */
static bool merge_pairs(struct span_series *series, size_t tail, double limit)
{
    struct span *spans = series->waiting.items;
    size_t count = series->waiting.count, kept = 0;
    for (size_t i = 0; i < count; i++) {
        struct span *span = &spans[kept++];
        *span = spans[i];
        double cost = i + 1 + tail < count ? cost_of_merging(series, span, &spans[i + 1]) : INFINITY;
        if (cost > limit || (i + 2 < count && cost > cost_of_merging(series, &spans[i + 1], &spans[i + 2])))
            continue;
        const struct span *next = &spans[++i];
        add_sums(span, next);
        for (size_t id = 0; id < COUNTER_COUNT; id++)
            span->counters[id] = counter_merge(id, span->counters[id], next->counters[id]);
        span->count += next->count;
        span->end_ns = next->end_ns;
        span->run_delay_ns = next->run_delay_ns;
    }
    series->waiting.count = kept;
    return kept < count;
}

static void merge(struct span_series *series, size_t tail)
{
    /* At level 0, two steps that differ by a seventh. */
    double limit = ldexp(0.01, (int)series->level);
    for (int round = 4; round >= 0; round--)
        while (merge_pairs(series, tail, ldexp(limit, -2 * round)))
            continue;
}

static void append(struct span_series *series, struct span span)
{
    *ARRAY_PUSH(&series->waiting) = span;
    if (series->waiting.count < MOST_WAITING)
        return;
    merge(series, UNMERGED_TAIL);
    size_t count = minus_or_zero(series->waiting.count, MOST_WAITING / 4);
    emit(series, series->waiting.items, count);
    series->waiting.count -= count;
    memmove(series->waiting.items, series->waiting.items + count, series->waiting.count * sizeof span);
}

void spans_add_step(struct span_series *series, const Pb__Step *step, bool stays_exact)
{
    struct span span = span_of_step(step);
    span.stays_exact = stays_exact || step->index < WARMUP_STEPS;
    append(series, span);
}

/* A step may have no GPU records, or several, and late. */
void spans_add_gpu_step(struct span_series *series, const Pb__GpuStep *step)
{
    struct span span = span_of_gpu_step(step), *spans = series->waiting.items;
    size_t i = series->waiting.count;
    int64_t end = i ? spans[i - 1].first + spans[i - 1].count : span.first;
    if (span.first >= end) {
        if (span.first > end && span.first - end < LONGEST_SPAN)
            append(series, (struct span){.first = end, .count = (uint32_t)(span.first - end)});
        return append(series, span);
    }
    while (i && spans[i - 1].first > span.first)
        i--;
    if (i && span.first + span.count <= spans[i - 1].first + spans[i - 1].count)
        add_sums(&spans[i - 1], &span);
    else
        emit(series, &span, 1);
}

void spans_finish(struct span_series *series)
{
    merge(series, 0);
    emit(series, series->waiting.items, series->waiting.count);
    ARRAY_FREE(&series->waiting);
}
