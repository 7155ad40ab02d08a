#include "tools/diff/comparison.h"

#include <math.h>

#include "tools/analysis/figures.h"
#include "tools/analysis/series.h"
#include "tools/diff/shed_alike.h"
#include "tools/text/terminal.h"

const char *const VERDICT_NAMES[] = {"unchanged", "slower", "faster", "unknown"};

/* As a share of a step. */
static const double LEAST_RANK_CHANGE = 0.02;
/* How far the allowance for the machine may be off, as a share of itself, and at most, of a step. */
static const double ALLOWANCE_ERROR = 0.25, MOST_ALLOWANCE_ERROR = 0.1;
/* A slowdown that may be this many times what was found is said to be. */
static const double UNDERSTATED = 1.5;

static double between(double a, double b, double share_of_b)
{
    return a + fmin(fmax(share_of_b, 0), 1) * (b - a);
}

static struct pace blend(struct pace a, struct pace b, double share)
{
    return (struct pace){between(a.factor, b.factor, share), between(a.least, b.least, share),
                         between(a.most, b.most, share), between(a.unchanged, b.unchanged, share),
                         between(a.spread, b.spread, share)};
}

/* Sleep takes as long on any machine. */
static const struct pace PACE_OF_SLEEP = {1, 1, 1, 1, 0.01};

/* The allowance for the machine, as far as unchanged code bears it out. The rest looks like a saving or a loss in all
 * of that code, which says nothing of where a function's time came from. */
static double borne_out(struct pace pace)
{
    return fmin(fmax(pace.unchanged, fmin(pace.factor, 1)), fmax(pace.factor, 1));
}

static struct pace pace_of_item(const struct comparison *all, const struct item *item)
{
    if (item->kind == ITEM_KERNEL)
        return all->gpu;
    struct pace pace = all->host;
    pace.factor = item->kind == ITEM_OWN_WORK ? borne_out(pace) : pace.factor;
    return blend(pace, PACE_OF_SLEEP, item_asleep_share(item));
}

static struct pace pace_of_step(const struct comparison *all)
{
    const struct sample *before = &all->before;
    double asleep_ns = 0, work_ns = 1;
    for (int phase = 0; phase < PHASE_COUNT; phase++) {
        asleep_ns += before->asleep_ns[phase];
        work_ns += before->work_ns[phase];
    }
    /* Crowding was measured as a share of the whole step, sleep and all. */
    double factor = isnan(all->tolerance.drift) ? crowding_ratio(before, &all->after) : 1;
    struct pace of_sleep = {factor, factor, factor, factor, PACE_OF_SLEEP.spread};
    return blend(blend(all->host, of_sleep, asleep_ns / work_ns), all->gpu,
                 before->gpu_busy_ns / fmax(blocks_sum(before->step_ns), 1));
}

static void compare_item(struct comparison *all, const struct item *old, const struct item *new)
{
    const struct item *item = new ? new : old;
    if (item->kind == ITEM_FRAME || item_is_layer(item))
        return;
    struct change change = change_judge(all, item, sample_estimate(&all->before, old),
                                        sample_estimate(&all->after, new), pace_of_item(all, old ? old : new));
    if (item->kind == ITEM_OWN_WORK) {
        bool is_untouched =
            !item->is_users && !change.is_real && is_called_as_often(&all->before, old, &all->after, new);
        all->edited_ns += is_untouched ? 0 : change.excess_ns;
        return;
    }
    *ARRAY_PUSH(item->kind == ITEM_KERNEL ? &all->kernels : &all->functions) = change;
}

static int compare_changes(const void *first, const void *second)
{
    const struct change *a = first, *b = second;
    return a->is_real != b->is_real ? COMPARE(b->is_real, a->is_real) : COMPARE(fabs(b->excess_ns), fabs(a->excess_ns));
}

static void compare_items(struct comparison *all)
{
    for (const struct item *new = all->after.items; new; new = new->hh.next)
        compare_item(all, sample_find(&all->before, new), new);
    for (const struct item *old = all->before.items; old; old = old->hh.next)
        if (!sample_find(&all->after, old))
            compare_item(all, old, NULL);
    ARRAY_SORT(&all->functions, compare_changes);
    ARRAY_SORT(&all->kernels, compare_changes);
    layers_compare(all);
    ARRAY_SORT(&all->layers, compare_changes);
}

static void compare_steps(struct comparison *all)
{
    const struct sample *before = &all->before, *after = &all->after;
    struct estimate old = estimate_per_step(before->step_ns, before->steps, before->peaks),
                    new = estimate_per_step(after->step_ns, after->steps, after->peaks);
    struct pace pace = pace_of_step(all);
    all->expected_step_ns = old.mean * pace.factor;
    all->step = change_judge(all, NULL, old, new, pace);
    all->has_too_few_steps = old.blocks < FEWEST_BLOCKS || new.blocks < FEWEST_BLOCKS;
    for (int phase = 0; phase < PHASE_COUNT; phase++) {
        struct change *change = &all->phases[phase];
        *change =
            change_judge(all, NULL, estimate_per_step(before->phases_ns[phase], before->steps, before->peaks),
                         estimate_per_step(after->phases_ns[phase], after->steps, after->peaks),
                         blend(all->host, PACE_OF_SLEEP, before->asleep_ns[phase] / fmax(before->work_ns[phase], 1)));
        /* What the host waits for is the rest of the step, whatever the host's own pace. */
        if (phase == PHASE_GPU_WAIT || phase == PHASE_COLLECTIVES)
            change->is_real &=
                fabs(change->after_ns - change->before_ns) >
                fabs(pace.factor - 1) * old.mean + fabs(all->host.factor - 1) * (old.mean - change->before_ns);
    }
}

/* Waiting for peers is a symptom, and a worker's time shows in its rank's wait for data. */
static bool adds_to_step(const struct change *change)
{
    return change->is_real && change->item->kind != ITEM_WORKER_FUNCTION && !is_communication(change->item);
}

/* What the real changes of a list come to. */
static struct change sum_of(const changes *list)
{
    struct change sum = {0};
    ARRAY_EACH (change, list) {
        sum.excess_ns += adds_to_step(change) ? change->excess_ns : 0;
        sum.noise_ns = adds_to_step(change) ? hypot(sum.noise_ns, change->noise_ns) : sum.noise_ns;
    }
    return sum;
}

static bool has_function_come_or_gone(const struct comparison *all)
{
    ARRAY_EACH (change, &all->functions)
        if (adds_to_step(change) && (change->before_ns == 0 || change->after_ns == 0))
            return true;
    return false;
}

/* How far the step moved in `direction`, 1 or -1, with as little noise as can be had. Most of a noisy step is
 * libraries that do just what they did before, and leaving those out shows whether work was added or only moved. But
 * that is blind to a full launch queue, and to larger inputs that slow many of a library's frames a little. */
static double host_movement_ns(const struct comparison *all, double direction)
{
    double measured_ns = direction * all->step.excess_ns;
    if (all->before.gpu_busy_ns > blocks_sum(all->before.step_ns) / 2)
        return measured_ns;
    double waiting_ns = all->phases[PHASE_DATA].excess_ns + all->phases[PHASE_COLLECTIVES].excess_ns +
                        all->phases[PHASE_GPU_WAIT].excess_ns;
    double edited_ns = direction * all->edited_ns + fmin(direction * waiting_ns, 0);
    return has_function_come_or_gone(all) ? edited_ns : fmax(edited_ns, measured_ns);
}

/* A function stands out from its own noise long before the step does from all of it. But time that merely moved to
 * another function, or that hides behind the GPU, makes the step no longer: the step must bear it out. */
static void take_evidence(struct comparison *all, struct change named, bool is_of_functions)
{
    struct change *step = &all->step;
    double direction = named.excess_ns > 0 ? 1 : -1, size_ns = fabs(named.excess_ns);
    double movement_ns = is_of_functions ? host_movement_ns(all, direction) : direction * step->excess_ns;
    if (step->is_real || size_ns <= named.noise_ns || movement_ns < size_ns / 3)
        return;
    if (direction * step->excess_ns + step->noise_ns >= size_ns) {
        step->excess_ns = named.excess_ns;
        step->noise_ns = named.noise_ns;
        step->is_real = true;
    } else {
        /* They explain more than all of it, so only the step's own noise is left to doubt. */
        step->is_real = direction * step->excess_ns > step->noise_ns;
    }
}

static const struct change *largest_towards(const changes *list, double direction, bool in_workers)
{
    ARRAY_EACH (change, list)
        if (change->excess_ns * direction > 0 &&
            (in_workers ? change->is_real && change->item->kind == ITEM_WORKER_FUNCTION : adds_to_step(change)))
            return change;
    return NULL;
}

static const struct change *find_cause(const struct comparison *all)
{
    double direction = all->step.excess_ns > 0 ? 1 : -1;
    const struct change *function = largest_towards(&all->functions, direction, false),
                        *kernel = largest_towards(&all->kernels, direction, false),
                        *worker = largest_towards(&all->functions, direction, true);
    const struct change *cause =
        !function || (kernel && fabs(kernel->excess_ns) > fabs(function->excess_ns)) ? kernel : function;
    bool waits_for_data = direction * all->phases[PHASE_DATA].excess_ns >= fabs(all->step.excess_ns) / 2;
    cause = worker && waits_for_data ? worker : cause;
    return cause && fabs(cause->excess_ns) >= fabs(all->step.excess_ns) / 5 ? cause : NULL;
}

static double work_per_step(const struct rank *rank)
{
    double ns = (double)gpu_in_steps(rank->process, rank->first_step, rank->end_step).compute_ns *
                (rank->end_step - rank->first_step) /
                fmax(steps_with_gpu_data(rank->process, rank->first_step, rank->end_step), 1);
    struct step sum = process_steps(rank->process, rank_steps(rank));
    return (ns + (double)step_work_ns(&sum)) / (rank->end_step - rank->first_step);
}

struct rank_pair {
    const struct rank *before, *after;
};

static bool is_compared(const struct rank *rank)
{
    return rank->is_selected && rank->end_step > rank->first_step;
}

/* In a mean over many ranks, one rank's change would vanish, and leave only the others' waiting. */
static struct rank_pair find_odd_rank(const struct job *before, const struct job *after)
{
    ARRAY(struct rank_pair) pairs = {0};
    double *growth = allocate(after->ranks.count, sizeof *growth), work_ns = 0;
    ARRAY_EACH (new, &after->ranks) {
        const struct rank *old = job_find_rank(before, new->number);
        if (!old || !is_compared(old) || !is_compared(new))
            continue;
        growth[pairs.count] = work_per_step(new) - work_per_step(old);
        work_ns += work_per_step(old);
        *ARRAY_PUSH(&pairs) = (struct rank_pair){old, new};
    }
    double *reordered = array_copy(growth, pairs.count, sizeof *growth);
    double usual_ns = quantile(reordered, pairs.count, 0.5), farthest_ns = 0, others_ns = 0;
    free(reordered);
    /* Of two, the one that changed less is the usual one. */
    usual_ns = pairs.count == 2 ? growth[fabs(growth[1]) < fabs(growth[0])] : usual_ns;
    struct rank_pair odd = {0};
    for (size_t i = 0; i < pairs.count; i++) {
        growth[i] = fabs(growth[i] - usual_ns);
        odd = growth[i] > farthest_ns ? pairs.items[i] : odd;
        farthest_ns = fmax(farthest_ns, growth[i]);
    }
    others_ns = pairs.count > 2 ? quantile(growth, pairs.count, 0.5) : 0;
    bool stands_out = farthest_ns > fmax(LEAST_RANK_CHANGE * work_ns / fmax((double)pairs.count, 1),
                                         fmax(8 * others_ns, fabs(usual_ns)));
    free(growth);
    ARRAY_FREE(&pairs);
    return stands_out ? odd : (struct rank_pair){0};
}

/* The step's excess, unless that is real or small. Where only the allowance for the machine makes one, it must also be
 * more than that allowance's error. */
static double find_unexplained_ns(const struct comparison *all)
{
    const struct change *step = &all->step;
    double direction = step->excess_ns > 0 ? 1 : -1, least = all->tolerance.change;
    if (direction * (step->after_ns - step->before_ns) <= least * step->before_ns)
        least += fmin(ALLOWANCE_ERROR * fabs(log(pace_of_step(all).factor)), MOST_ALLOWANCE_ERROR);
    return !step->is_real && fabs(step->excess_ns) > least * all->expected_step_ns ? step->excess_ns : 0;
}

/* A crowded machine may explain any wait for data, but not one that comes with as much new work in the workers. */
static void confirm_wait_for_data(struct comparison *all)
{
    struct change *data = &all->phases[PHASE_DATA];
    double workers_ns = 0;
    ARRAY_EACH (change, &all->functions)
        workers_ns += change->is_real && change->item->kind == ITEM_WORKER_FUNCTION ? change->excess_ns : 0;
    data->is_real |= fabs(data->excess_ns) > data->noise_ns && workers_ns / data->excess_ns >= 0.5 &&
                     (data->after_ns - data->before_ns) * data->excess_ns > 0;
}

static void reach_verdict(struct comparison *all)
{
    struct change measured = all->step;
    all->unexplained_ns = find_unexplained_ns(all);
    take_evidence(all, sum_of(&all->kernels), false);
    take_evidence(all, sum_of(&all->functions), true);
    confirm_wait_for_data(all);
    /* A loop's wait for its loader shares a function with the rest of the loop, and with all of its noise. */
    if (all->phases[PHASE_DATA].is_real)
        take_evidence(all, all->phases[PHASE_DATA], false);
    /* That one function gained is no reason to call steps faster that took longer. */
    if (all->unexplained_ns * all->step.excess_ns < 0 && all->step.excess_ns < 0)
        all->step = measured;
    if (all->step.is_real) {
        all->verdict = all->step.excess_ns > 0 ? VERDICT_SLOWER : VERDICT_FASTER;
        all->cause = find_cause(all);
    } else {
        all->verdict = all->unexplained_ns ? VERDICT_UNKNOWN : VERDICT_UNCHANGED;
        all->step.noise_ns =
            all->unexplained_ns ? measured.noise_ns : fmax(measured.noise_ns, fabs(measured.excess_ns));
    }
}

/* `basis` has the samples, the tolerance and the paces. */
static struct comparison *compare_allowing(const struct comparison *basis, double host_factor)
{
    struct comparison *all = (struct comparison *)phrase_keep(array_copy(basis, 1, sizeof *basis));
    all->host.factor = host_factor;
    all->verdict = VERDICT_UNKNOWN;
    compare_steps(all);
    compare_items(all);
    if (!all->has_too_few_steps)
        reach_verdict(all);
    return all;
}

/* In the step, an allowance that is not borne out can cancel a function that stands out. */
static struct comparison *without_idle_allowance(const struct comparison *basis, struct comparison *open)
{
    struct comparison *again = compare_allowing(basis, borne_out(basis->host));
    return again->cause && (again->verdict == VERDICT_SLOWER || open->unexplained_ns <= 0) ? again : open;
}

/* Unchanged code that took less than is allowed for can cancel such a function too, or most of it. But that gain may
 * be the job's, so it gives only a doubt. */
static void find_masked_slowdown(const struct comparison *basis, struct comparison *open)
{
    const struct comparison *again = compare_allowing(basis, fmin(basis->host.unchanged, basis->host.factor));
    double known_percent = open->step.is_real ? comparison_percent(open, open->step.excess_ns) : 0;
    if (again->cause && comparison_percent(again, again->step.excess_ns) >
                            fmax(UNDERSTATED * known_percent, 100 * open->tolerance.change)) {
        open->masked = again;
        open->verdict = open->step.is_real ? VERDICT_SLOWER : VERDICT_UNKNOWN;
    }
}

static struct comparison *compare(struct sample before, struct sample after, struct tolerance tolerance)
{
    struct comparison basis = {
        .before = before, .after = after, .tolerance = {tolerance.drift, fmax(tolerance.change, LEAST_CHANGE)}};
    basis.host = pace_of_host(&basis.before, &basis.after, tolerance.drift);
    basis.gpu = pace_of_gpu(&before, &after, tolerance.drift);
    struct comparison *all = compare_allowing(&basis, basis.host.factor);
    if (!all->step.is_real)
        all = without_idle_allowance(&basis, all);
    if (all->verdict != VERDICT_FASTER)
        find_masked_slowdown(&basis, all);
    return all;
}

/* Of the pair's ranks, or without any, of the selected ones. */
static struct comparison *compare_ranks(const struct job *before, const struct job *after, struct rank_pair ranks,
                                        struct tolerance tolerance)
{
    /* Only reading a run's windows tells what it has shed. */
    struct sample old = sample_take(before, ranks.before), new = sample_take(after, ranks.after);
    if (shed_alike(before->run->names, after->run->names))
        old = sample_take(before, ranks.before);
    if (shed_alike(after->run->names, before->run->names))
        new = sample_take(after, ranks.after);
    return compare(old, new, tolerance);
}

static struct comparison *compare_jobs(const struct job *before, const struct job *after, struct tolerance tolerance)
{
    struct rank_pair odd = find_odd_rank(before, after);
    if (odd.after) {
        struct comparison *one = compare_ranks(before, after, odd, tolerance);
        one->rank = odd.after;
        if (one->cause || one->masked)
            return one;
    }
    return compare_ranks(before, after, (struct rank_pair){0}, tolerance);
}

struct comparison *comparison_new(const struct job *before, const struct job *after, struct tolerance tolerance)
{
    struct comparison *all = compare_jobs(before, after, tolerance);
    all->operators = operators_compare(before, after, all->rank ? (int64_t)all->rank->number : -1);
    return all;
}
