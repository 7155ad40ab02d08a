#include "tools/read/steps.h"

#include <stddef.h>

#include "collector/format/spans.h"
#include "collector/format/stored_step.h"

_Static_assert(sizeof(struct step) <= MAX_BUCKET_BYTES && sizeof(struct gpu_step) <= MAX_BUCKET_BYTES, "room to copy");
_Static_assert((int)FIRST_SKETCHED_STEP == (int)WARMUP_STEPS, "a condensed file keeps the same steps apart");

#define SUMS_BEFORE(type, member) ((offsetof(type, member) - sizeof(struct bucket)) / sizeof(uint64_t))

static uint64_t larger(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static void join_steps(void *first, const void *second)
{
    struct step *sum = first;
    const struct step *later = second;
    sum->lacks_gpu_data |= later->lacks_gpu_data;
    sum->is_paused |= later->is_paused;
    if (!later->end_ns)
        return;
    if (!sum->end_ns) {
        sum->start_ns = later->start_ns;
        sum->earlier_run_delay_ns = later->earlier_run_delay_ns;
    }
    sum->end_ns = later->end_ns;
    sum->run_delay_ns = later->run_delay_ns;
    sum->resident_bytes = larger(sum->resident_bytes, later->resident_bytes);
    for (size_t id = 0; id < COUNTER_COUNT; id++)
        sum->counters[id] = counter_merge(id, sum->counters[id], later->counters[id]);
}

/* Of something that went from `*from` to `*to` in `count` steps. */
static void narrow_stretch(uint64_t *from, uint64_t *to, uint32_t skipped, uint32_t kept, uint32_t count)
{
    uint64_t length = *to - *from;
    *to = *from + share_before(length, skipped + kept, count);
    *from += share_before(length, skipped, count);
}

static void narrow_step(void *bucket, uint32_t skipped, uint32_t kept)
{
    struct step *step = bucket;
    uint32_t count = step->bucket.count;
    narrow_stretch(&step->start_ns, &step->end_ns, skipped, kept, count);
    narrow_stretch(&step->earlier_run_delay_ns, &step->run_delay_ns, skipped, kept, count);
    for (size_t id = 0; id < COUNTER_COUNT; id++)
        if (counter_of(id)->merge == MERGE_SUM)
            step->counters[id] = share_before(step->counters[id], skipped + kept, count) -
                                 share_before(step->counters[id], skipped, count);
}

static bool steps_are_unlike(const void *first, const void *second)
{
    const struct step *a = first, *b = second;
    return !a->compile_ns != !b->compile_ns || !a->deep != !b->deep || !a->end_ns != !b->end_ns;
}

static void join_gpu_steps(void *first, const void *second)
{
    struct gpu_step *sum = first;
    sum->figures.device_bytes =
        larger(sum->figures.device_bytes, ((const struct gpu_step *)second)->figures.device_bytes);
}

/* The memory is told as a change, so it goes to the last step. */
static void narrow_gpu_step(void *bucket, uint32_t skipped, uint32_t kept)
{
    struct gpu_step *step = bucket;
    step->figures.device_bytes = skipped + kept == step->bucket.count ? step->figures.device_bytes : 0;
}

struct step_digest step_digest_new(void)
{
    static const struct bucket_kind HOST = {.bytes = sizeof(struct step),
                                            .sums = SUMS_BEFORE(struct step, start_ns),
                                            .times = SUMS_BEFORE(struct step, parts_ns),
                                            .join = join_steps,
                                            .narrow = narrow_step,
                                            .are_unlike = steps_are_unlike};
    static const struct bucket_kind GPU = {.bytes = sizeof(struct gpu_step),
                                           .sums = SUMS_BEFORE(struct gpu_step, figures.device_bytes),
                                           .times = SUMS_BEFORE(struct gpu_step, figures.kernels),
                                           .join = join_gpu_steps,
                                           .narrow = narrow_gpu_step};
    return (struct step_digest){.host.kind = &HOST, .gpu.kind = &GPU};
}

void step_digest_add(struct step_digest *digest, const Pb__Step *stored, uint32_t offset,
                     const struct resolution *resolution)
{
    struct step step = {.bucket = {.first = stored->index + offset, .count = span_length(stored->count)},
                        .evaluation_ns = stored_step_evaluation_ns(stored),
                        .compile_ns = stored->compile_ns,
                        .recorded = stored->end_ns ? span_length(stored->count) : 0,
                        .deep = stored->deep_steps < span_length(stored->count) ? stored->deep_steps
                                                                                : span_length(stored->count),
                        .start_ns = stored->start_ns,
                        .end_ns = stored->end_ns,
                        .resident_bytes = stored->resident_bytes,
                        .earlier_run_delay_ns = stored->run_delay_ns,
                        .run_delay_ns = stored->run_delay_ns};
    if ((uint64_t)stored->index + offset + step.bucket.count > INT32_MAX)
        return;
    phases_add(step.phases_ns, stored->phases_ns, stored->n_phases_ns);
    parts_add(step.parts_ns, stored->phases_ns, stored->n_phases_ns);
    step.sync_ns = stored->has_sync_ns ? stored->sync_ns : step.phases_ns[PHASE_GPU_WAIT];
    counters_load(step.counters, stored->counters, stored->n_counters);

    struct step_range steps = bucket_steps(&step.bucket);
    if (steps.first < digest->host.end) {
        struct step known;
        buckets_sum(&digest->host, steps, &known);
        if (known.end_ns)
            return;
    } else if (digest->host.length) {
        const struct step *last = buckets_at(&digest->host, digest->host.length - 1);
        step.earlier_run_delay_ns = last->run_delay_ns < step.run_delay_ns ? last->run_delay_ns : step.run_delay_ns;
    }
    buckets_add(&digest->host, &step, resolution);
    if (step.recorded && resolution->most_buckets != SIZE_MAX)
        sketches_add(&digest->sketches, steps_shared(steps, (struct step_range){FIRST_SKETCHED_STEP, UINT32_MAX}),
                     step_mean(&step, step_duration_ns(&step)), resolution);
}

void gpu_figures_add(struct gpu_figures *sum, const struct gpu_figures *part)
{
    sum->kernels += part->kernels;
    sum->operations += part->operations;
    sum->unattributed += part->unattributed;
    sum->peer_wait_ns += part->peer_wait_ns;
    __builtin_add_overflow(sum->compute_ns, part->compute_ns, &sum->compute_ns);
    __builtin_add_overflow(sum->exposed_comm_ns, part->exposed_comm_ns, &sum->exposed_comm_ns);
    __builtin_add_overflow(sum->exposed_copy_ns, part->exposed_copy_ns, &sum->exposed_copy_ns);
    __builtin_add_overflow(sum->idle_ns, part->idle_ns, &sum->idle_ns);
    phases_add(sum->launched_ns, part->launched_ns, PHASE_COUNT);
    phases_add(sum->idle_during_ns, part->idle_during_ns, PHASE_COUNT);
    for (int i = 0; i < PART_COUNT; i++) {
        sum->launched_parts_ns[i] += part->launched_parts_ns[i];
        sum->idle_during_parts_ns[i] += part->idle_during_parts_ns[i];
    }
    sum->device_bytes = larger(sum->device_bytes, part->device_bytes);
}

void step_digest_add_gpu(struct step_digest *digest, const Pb__GpuStep *stored, uint32_t offset,
                         const struct resolution *resolution)
{
    struct gpu_step step = {.bucket = {.first = (uint32_t)stored->step + offset, .count = span_length(stored->count)},
                            .figures = {
                                .kernels = stored->kernels,
                                .operations = stored->operations,
                                .unattributed = stored->unattributed,
                                .compute_ns = (int64_t)stored->compute_ns,
                                .exposed_comm_ns = (int64_t)(stored->compute_or_comm_ns - stored->compute_ns),
                                .exposed_copy_ns = (int64_t)(stored->busy_ns - stored->compute_or_comm_ns),
                                .idle_ns = stored->idle_ns,
                                .device_bytes = stored->device_bytes,
                            }};
    phases_add(step.figures.launched_ns, stored->launched_ns, stored->n_launched_ns);
    phases_add(step.figures.idle_during_ns, stored->idle_during_ns, stored->n_idle_during_ns);
    parts_add(step.figures.launched_parts_ns, stored->launched_ns, stored->n_launched_ns);
    parts_add(step.figures.idle_during_parts_ns, stored->idle_during_ns, stored->n_idle_during_ns);
    digest->has_gpu = true;
    if (stored->step < 0)
        gpu_figures_add(&digest->gpu_outside_steps, &step.figures);
    else
        buckets_add(&digest->gpu, &step, resolution);
}

void step_digest_append(struct step_digest *digest, struct step_digest *later)
{
    uint32_t steps = digest->host.end;
    /* A step that was cut short is none. */
    struct gpu_step unfinished;
    buckets_sum(&digest->gpu, (struct step_range){steps, UINT32_MAX}, &unfinished);
    gpu_figures_add(&digest->gpu_outside_steps, &unfinished.figures);
    gpu_figures_add(&digest->gpu_outside_steps, &later->gpu_outside_steps);
    digest->has_gpu |= later->has_gpu;

    struct step first;
    for (struct step_range rest = {0, FIRST_SKETCHED_STEP}; buckets_first_in(&later->host, rest, &first);) {
        rest.first += first.bucket.count;
        first.bucket.first += steps;
        if (first.recorded)
            sketches_add(
                &digest->sketches,
                steps_shared(bucket_steps(&first.bucket), (struct step_range){FIRST_SKETCHED_STEP, UINT32_MAX}),
                step_mean(&first, step_duration_ns(&first)), &(struct resolution){0});
    }
    ARRAY_EACH (sketch, &later->sketches) {
        sketch->steps = (struct step_range){sketch->steps.first + steps, sketch->steps.end + steps};
        *ARRAY_PUSH(&digest->sketches) = *sketch;
    }
    ARRAY_FREE(&later->sketches);
    buckets_append(&digest->host, steps, &later->host);
    buckets_append(&digest->gpu, steps, &later->gpu);
}

void step_digest_detach(struct step_digest *digest)
{
    buckets_detach(&digest->host);
    buckets_detach(&digest->gpu);
    sketches_detach(&digest->sketches);
}

void step_digest_free(struct step_digest *digest)
{
    buckets_free(&digest->host);
    buckets_free(&digest->gpu);
    sketches_free(&digest->sketches);
}

void step_borrow_phases(struct step *step, const struct step *from)
{
    for (int phase = 0; phase < PHASE_COUNT; phase++)
        step->phases_ns[phase] = from->phases_ns[phase] / from->bucket.count * step->bucket.count;
    for (int part = 0; part < PART_COUNT; part++)
        step->parts_ns[part] = from->parts_ns[part] / from->bucket.count * step->bucket.count;
}
