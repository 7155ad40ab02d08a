#include "tools/findings/overhead.h"

#include <math.h>

#include "proto/arch/clock.h"
#include "tools/text/terminal.h"

enum {
    FEWEST_STEPS = 3,
    FEWEST_STEPS_AROUND_PAUSE = 8
};

bool is_subject(const struct rank *rank)
{
    return rank->is_selected && step_count(rank_steps(rank)) >= FEWEST_STEPS;
}

struct subject subject_of(const struct rank *rank)
{
    struct subject subject = {.rank = rank, .steps = {rank->first_step, rank->end_step}};
    struct step sum = process_steps(rank->process, subject.steps);
    subject.step_ns = step_mean(&sum, step_duration_ns(&sum));
    subject.gpu = gpu_in_steps(rank->process, rank->first_step, rank->end_step);
    subject.gpu_steps =
        subject.gpu.operations ? steps_with_gpu_data(rank->process, rank->first_step, rank->end_step) : 0;
    return subject;
}

bool may_wait_for_unseen_gpu(const struct process *process)
{
    const Pb__Status *status = process->info->status;
    for (size_t i = 0; !process_has_gpu(process) && i < status->n_sources; i++)
        if (status->sources[i]->source == PB__SOURCE__SOURCE_CUDA &&
            status->sources[i]->state != PB__SOURCE_STATE__SOURCE_IDLE)
            return true;
    return false;
}

void overhead_detect(const struct job *job, findings *candidates, cost_function *cost)
{
    ARRAY_EACH (rank, &job->ranks) {
        if (!is_subject(rank))
            continue;
        struct subject subject = subject_of(rank);
        double cost_ns = cost(&subject);
        if (cost_ns > 0)
            finding_add(candidates, rank)->cost_ns = cost_ns;
    }
}

static double last_value(const struct series *series, double otherwise)
{
    return series->count ? series->pieces.items[series->pieces.count - 1].value : otherwise;
}

/* A step without GPU data gets the lower of the values on either side, so that a gap is no change, and no pause. */
struct series gpu_series(const struct subject *subject, double (*value_of)(const struct gpu_figures *gpu))
{
    const struct process *process = subject->rank->process;
    struct series series = {0};
    bool lack_data;
    for (struct step_range rest = subject->steps; step_count(rest);) {
        struct step_range alike = steps_alike_in_gpu_data(process, rest, &lack_data);
        rest.first = alike.end;
        if (lack_data)
            continue;
        struct series known = gpu_step_series(process, alike, value_of);
        series_add(&series, fmin(last_value(&series, INFINITY), known.pieces.items->value),
                   alike.first - subject->steps.first - series.count);
        ARRAY_EACH (piece, &known.pieces)
            series_add(&series, piece->value, piece->count);
        series_free(&known);
    }
    if (series.count < step_count(subject->steps))
        series_add(&series, fmin(series_quantile(&series, 0.5), last_value(&series, 0)),
                   step_count(subject->steps) - series.count);
    return series;
}

/* The mean of a series, if that is a share of the step even without its two worst steps. Frees the series. */
static double steady_cost(const struct subject *subject, struct series series, double share)
{
    double mean_ns = series_mean(&series, 0, series.count), steady_ns = series_steady_mean(&series);
    series_free(&series);
    return steady_ns >= fmax(share * subject->step_ns, NS_PER_MS) ? mean_ns : 0;
}

/* A pause, such as a wait for a rank that hangs or saves, is no part of what a step usually costs. */
double usual_gpu_cost(const struct subject *subject, double (*value_of)(const struct gpu_figures *gpu))
{
    if (subject->gpu_steps < FEWEST_STEPS)
        return 0;
    struct series series = gpu_series(subject, value_of);
    double mean_ns = value_of(&subject->gpu) / subject->gpu_steps, steady_ns = series_steady_mean(&series);
    series_free(&series);
    return step_count(subject->steps) >= FEWEST_STEPS_AROUND_PAUSE && mean_ns > 1.5 * steady_ns ? steady_ns : mean_ns;
}

double unexplained_idle_ns(const struct gpu_figures *gpu)
{
    return fmax((double)gpu->idle_ns - (double)gpu->idle_during_ns[PHASE_DATA] - (double)gpu->idle_during_ns[PHASE_GC] -
                    (double)gpu->idle_during_parts_ns[PHASE_CHECKPOINT - PHASE_COUNT],
                0);
}

/* A sync costs what the host could have run ahead by, as far as the GPU then went idle. */
double sync_cost(const struct subject *subject)
{
    double waited_ns = steady_cost(subject, step_series(subject->rank->process, subject->steps, STEP_SYNC), 0.05);
    double cost_ns = waited_ns > 0 ? fmin(waited_ns, usual_gpu_cost(subject, unexplained_idle_ns)) : 0;
    return cost_ns >= 0.05 * subject->step_ns ? cost_ns : 0;
}

bool rise_is_machines(const struct subject *subject, struct pattern change, double before_ns, double during_ns)
{
    if (change.hits || (change.shape != SHAPE_SINCE && change.shape != SHAPE_EPISODE))
        return false;
    const struct process *process = subject->rank->process;
    struct step_range all = subject->steps,
                      during = {all.first + (uint32_t)change.first, all.first + (uint32_t)change.end},
                      usual = change.first ? (struct step_range){all.first, during.first}
                                           : (struct step_range){during.end, all.end};
    double lost_before = starved_share(process, usual), lost_during = starved_share(process, during);
    return lost_during >= lost_before + 0.1 && during_ns * (1 - lost_during) <= 1.75 * before_ns * (1 - lost_before);
}

double idle_on_syncing_line_ns(const struct subject *subject)
{
    struct cause sync = overhead_find_line(subject, SYNC_TIME).cause,
                 idle = overhead_find_line(subject, GPU_IDLE_TIME).cause;
    return sync.site.function && sync.site.function == idle.site.function && sync.site.line == idle.site.line
               ? idle.excess_ns
               : 0;
}

void overhead_find_onset(struct finding *finding, struct subject *subject, struct series series)
{
    struct pattern pattern = series_pattern(&series, 0.05 * subject->step_ns);
    double mean_ns = series_mean(&series, 0, series.count), own_ns = series_mean(&series, pattern.first, pattern.end);
    series_free(&series);
    finding->shape = SHAPE_STEADY;
    if (pattern.shape == SHAPE_ONCE || mean_ns <= 0 || rise_is_machines(subject, pattern, pattern.base, own_ns))
        return;
    finding_set_pattern(finding, pattern, subject->steps);
    subject->steps = finding_steps(finding, subject->steps);
    finding->cost_ns *= own_ns / mean_ns;
}

struct blame overhead_find_line(const struct subject *subject, int measure)
{
    struct sites sites = {0};
    sites_add(&sites, subject->rank->process, scope_in_steps(subject->steps.first, subject->steps.end));
    sites.steps = measure == SYNC_TIME || measure == GPU_IDLE_TIME ? sites.gpu_steps : sites.steps;
    struct cause cause = cause_find(&sites, sites.steps, NULL, measure);
    ARRAY_FREE(&sites.list);
    return blame_of(cause, subject->rank, measure == SYNC_TIME ? measure : ANY_WORK);
}

struct blame overhead_blame_main_line(struct finding *finding, const struct subject *subject, int measure)
{
    struct blame blame = overhead_find_line(subject, measure);
    if (blame.cause.excess_ns < finding->cost_ns / 4)
        return (struct blame){0};
    blame.library = cause_in_library(&blame.cause, subject->rank->process,
                                     scope_in_steps(subject->steps.first, subject->steps.end), measure);
    finding_take_blame(finding, &blame);
    return blame;
}

const char *on_rank_text(const struct job *job, const struct rank *rank)
{
    return rank && job->ranks.count > 1 ? phrase(" on rank %u", rank->number) : "";
}
