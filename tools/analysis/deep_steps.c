/* Recording its operators slows a step. So a deep step takes the times of its nearest ordinary neighbour, which leaves
 * every count as it is, and only the account keeps what it really took. Its kernels are as fast as ever, and stay. */
#include "tools/analysis/deep_steps.h"

#include "proto/arch/clock.h"
#include "tools/analysis/account.h"

enum {
    FARTHEST_NEIGHBOUR = 8, /* in buckets */
    /* Outside the model, few operators run. A phase there that takes this much longer has a cause of its own. */
    OWN_CAUSE_FROM_FACTOR = 3,
    OWN_CAUSE_FROM_NS = 5 * NS_PER_MS,
};

static bool is_deep(const struct step *step)
{
    return step->deep == step->bucket.count;
}

static double model_ns(const struct step *step)
{
    return step_mean(step, step_duration_ns(step) - step->phases_ns[PHASE_DATA] - step->phases_ns[PHASE_GC] -
                               step->phases_ns[PHASE_OTHER]);
}

/* Depth makes no step faster. So one that is clearly slower than the deep step has had an accident of its own. */
static bool can_stand_in(const struct step *step, const struct step *deep)
{
    return step->end_ns && !is_deep(step) && !step->is_paused && !step->compile_ns &&
           model_ns(step) <= 1.1 * model_ns(deep);
}

/* The later of two that are equally near, since the earlier may still be warming up. */
static const struct step *neighbour_of(struct step_slice steps, size_t index)
{
    for (size_t distance = 1; distance <= FARTHEST_NEIGHBOUR; distance++) {
        if (index + distance < steps.count && can_stand_in(&steps.items[index + distance], &steps.items[index]))
            return &steps.items[index + distance];
        if (index >= distance && can_stand_in(&steps.items[index - distance], &steps.items[index]))
            return &steps.items[index - distance];
    }
    return NULL;
}

static uint64_t scaled(uint64_t sum, const struct bucket *from, const struct bucket *to)
{
    return sum / from->count * to->count;
}

/* What a neighbour has spent on a checkpoint or a collection is not this step's. */
static uint64_t plain_other_ns(const struct step *step)
{
    uint64_t ns = minus_or_zero(step->phases_ns[PHASE_OTHER], step->compile_ns);
    for (int part = 0; part < PART_COUNT; part++)
        ns = minus_or_zero(ns, step->parts_ns[part]);
    return ns;
}

static uint64_t outside_model_ns(uint64_t own_ns, uint64_t usual_ns)
{
    return own_ns < usual_ns || own_ns > OWN_CAUSE_FROM_FACTOR * usual_ns + OWN_CAUSE_FROM_NS ? own_ns : usual_ns;
}

static void borrow_host_times(struct step *step, const struct step *usual)
{
    const struct bucket *from = &usual->bucket, *to = &step->bucket;
    for (int phase = 0; phase < PHASE_COUNT; phase++) {
        uint64_t *ns = &step->phases_ns[phase], usual_ns = scaled(usual->phases_ns[phase], from, to);
        if (phase == PHASE_OTHER)
            *ns -=
                plain_other_ns(step) - outside_model_ns(plain_other_ns(step), scaled(plain_other_ns(usual), from, to));
        else if (phase == PHASE_DATA)
            *ns = outside_model_ns(*ns, usual_ns);
        else if (phase != PHASE_GC)
            *ns = usual_ns;
    }
    uint64_t *generation_ns = &step->parts_ns[PHASE_GENERATION - PHASE_COUNT],
             usual_generation_ns = scaled(usual->parts_ns[PHASE_GENERATION - PHASE_COUNT], from, to);
    /* It is the model's work too, where every step has some. */
    if (usual_generation_ns && usual_generation_ns < *generation_ns && *generation_ns <= step->phases_ns[PHASE_OTHER]) {
        step->phases_ns[PHASE_OTHER] -= *generation_ns - usual_generation_ns;
        *generation_ns = usual_generation_ns;
    }
    step->sync_ns = scaled(usual->sync_ns, from, to);
    step->collectives = (struct step_collectives){scaled(usual->collectives.wait_ns, from, to),
                                                  scaled(usual->collectives.matched, from, to),
                                                  scaled(usual->collectives.last, from, to)};
}

/* The GPU idles for a slower host. */
static void borrow_gpu_idle_time(struct process *process, const struct step *step, const struct step *usual)
{
    struct buckets *buckets = &process->step_digest.gpu;
    size_t index = buckets_find(buckets, step->bucket.first);
    struct gpu_step *own = index < buckets->length ? buckets_at(buckets, index) : NULL, other;
    if (!own || own->bucket.first != step->bucket.first || own->bucket.count != step->bucket.count ||
        step->lacks_gpu_data || usual->lacks_gpu_data)
        return;
    buckets_sum(buckets, bucket_steps(&usual->bucket), &other);
    const struct bucket *from = &usual->bucket, *to = &step->bucket;
    own->figures.idle_ns = other.figures.idle_ns / from->count * to->count;
    for (int phase = 0; phase < PHASE_COUNT; phase++)
        own->figures.idle_during_ns[phase] = scaled(other.figures.idle_during_ns[phase], from, to);
    for (int part = 0; part < PART_COUNT; part++)
        own->figures.idle_during_parts_ns[part] = scaled(other.figures.idle_during_parts_ns[part], from, to);
}

static void replace(struct rank *rank, struct step *step, const struct step *usual)
{
    struct process *process = rank->process;
    sketches_remove(&process->step_digest.sketches, bucket_steps(&step->bucket),
                    step_mean(step, step_duration_ns(step)));
    rank->collectives.wait_ns = minus_or_zero(rank->collectives.wait_ns, step->collectives.wait_ns);
    borrow_host_times(step, usual);
    rank->collectives.wait_ns += step->collectives.wait_ns;
    borrow_gpu_idle_time(process, step, usual);
}

static void set_aside(const struct job *job, struct rank *rank)
{
    struct process *process = rank->process;
    uint64_t deep_count = process_steps(process, rank_steps(rank)).deep;
    /* Where most steps are deep, that is what a step is. */
    if (!deep_count || 3 * deep_count > 2 * step_count(rank_steps(rank)))
        return;
    struct step_range accounted =
        job->selection.has_steps ? rank_steps(rank) : (struct step_range){0, process_steps_done(process)};
    struct step_slice steps = process_slice(process, rank_steps(rank));
    struct time_account excess = account_of_steps(process, accounted);
    for (size_t i = 0; i < steps.count; i++) {
        struct step *step = &steps.items[i];
        const struct step *usual = is_deep(step) && !step->is_paused ? neighbour_of(steps, i) : NULL;
        if (usual)
            replace(rank, step, usual);
    }
    struct time_account left = account_of_steps(process, accounted);
    account_add(&excess, &left, -1);
    memcpy(process->deep_excess_ns, excess.ns, sizeof excess.ns);
    process->sets_deep_steps_aside = true;
}

static int compare_steps(const void *a, const void *b)
{
    return COMPARE(*(const uint32_t *)a, *(const uint32_t *)b);
}

/* Ranks count their turns from the attach, which each met at its own moment. All wait for one that is slowed. */
static void share_deep_steps(struct job *job)
{
    step_list deep = {0};
    ARRAY_EACH (rank, &job->ranks)
        STEPS_EACH (step, rank->process, rank_steps(rank))
            if (step->deep && step->bucket.count == 1)
                *ARRAY_PUSH(&deep) = process_bucket_steps(rank->process, &step->bucket).first;
    ARRAY_SORT(&deep, compare_steps);
    ARRAY_EACH (rank, &job->ranks) {
        struct step_slice steps = process_slice(rank->process, rank_steps(rank));
        ARRAY_EACH (step, &steps) {
            uint32_t number = process_bucket_steps(rank->process, &step->bucket).first;
            if (deep.count && step->bucket.count == 1 &&
                bsearch(&number, deep.items, deep.count, sizeof number, compare_steps))
                step->deep = 1;
        }
    }
    ARRAY_FREE(&deep);
}

void job_set_deep_steps_aside(struct job *job)
{
    /* An export shows each step as it was. */
    if (job->run->plan.is_exact || job->run->plan.sought.end)
        return;
    if (job->was_attached && !job->steps_are_unrelated)
        share_deep_steps(job);
    ARRAY_EACH (rank, &job->ranks)
        set_aside(job, rank);
}
