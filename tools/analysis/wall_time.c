/* The account of a whole rank and job. The steps' times are exact, and so are the lengths of what lies before, between
 * and after them. The timeline's totals say what those consist of, and what they leave unexplained is `other`. */
#include <math.h>

#include "proto/os/count_of.h"
#include "tools/analysis/account.h"

/* Time outside the steps. */
struct stretch {
    double ns;
    struct time_account known;
};

struct rank_time {
    const struct process *process;
    uint64_t start_ns, first_ns, last_ns, end_ns; /* the middle two are the edges of its steps */
    struct time_account steps;
    struct stretch before, between, after;
    double paused_ns;
};

static struct time_account stored_account(const uint64_t *ns, size_t count)
{
    struct time_account account = {0};
    for (size_t activity = 0; activity < count; activity++)
        account.ns[activity < ACTIVITY_COUNT ? activity : ACTIVITY_OTHER] += (double)ns[activity];
    return account;
}

static enum activity largest_of(const struct time_account *account)
{
    enum activity largest = 0;
    for (enum activity activity = 0; activity < ACTIVITY_COUNT; activity++)
        largest = account->ns[activity] > account->ns[largest] ? activity : largest;
    return largest;
}

/* What is too much in an account is a pause, or waiting that is counted elsewhere, and lies in one piece. */
static void fit(struct time_account *account, double ns)
{
    double excess_ns = account_total_ns(account) - ns;
    account->ns[ACTIVITY_OTHER] += fmax(-excess_ns, 0);
    for (int round = 0; round < ACTIVITY_COUNT && excess_ns > 0; round++) {
        double *largest = &account->ns[largest_of(account)], taken_ns = fmin(*largest, excess_ns);
        *largest -= taken_ns;
        excess_ns -= taken_ns;
    }
}

static double take(double *from_ns, double ns)
{
    ns = fmin(ns, *from_ns);
    *from_ns -= ns;
    return ns;
}

/* A recording that began in mid-job has no start-up. */
static bool began_midway(const struct process *process)
{
    return process->info->attached || process->info->imported;
}

static bool is_notebook(const struct process *process)
{
    return process->info->idle_ns || process->info->early_idle_ns || process->info->idle_since_ns;
}

static bool follows_training(const struct process *process)
{
    return process->is_cut && process->cut.from_ns;
}

static uint64_t end_of_steps(const struct process *process, uint32_t count)
{
    return process_steps(process, (struct step_range){0, count}).end_ns;
}

static void explain_start(struct rank_time *time, const Pb__OutsideSteps *outside)
{
    const struct process *process = time->process;
    struct time_account *known = &time->before.known;
    if (follows_training(process)) {
        /* Its first step began when the last training's last ended. It holds that one's evaluation, and its own start.
         */
        double setup_ns = (double)minus_or_zero(process->cut.from_ns, time->first_ns);
        double earlier_ns = fmin(setup_ns, fmax((double)(int64_t)process_step(process, 0).evaluation_ns, 0));
        earlier_ns = take(&time->steps.ns[ACTIVITY_EVALUATION], earlier_ns);
        time->start_ns += (uint64_t)earlier_ns;
        time->first_ns += (uint64_t)earlier_ns;
        account_move(&time->steps, ACTIVITY_OTHER, ACTIVITY_STARTUP, setup_ns - earlier_ns);
    }
    time->before.ns = (double)(time->first_ns - time->start_ns);
    known->ns[began_midway(process) ? ACTIVITY_OTHER : ACTIVITY_STARTUP] = time->before.ns;
    account_move(known, ACTIVITY_STARTUP, ACTIVITY_COMPILE, (double)process->info->compile_ns);
    /* Under a later collector, or after an exec, these are of what came before some later step. */
    if (process->reconnections || process->predecessor || follows_training(process))
        return;
    struct time_account stored = stored_account(outside->before_ns, outside->n_before_ns);
    for (enum activity activity = ACTIVITY_GENERATION; is_goodput(activity); activity++)
        account_move(known, ACTIVITY_STARTUP, activity, stored.ns[activity]);
}

static struct time_account explain_end(const struct rank_time *time, const Pb__OutsideSteps *outside)
{
    const struct process *process = time->process;
    struct time_account known = {0};
    if (process->is_cut && process->cut.next) {
        struct step next;
        buckets_sum(&process->step_digest.host, (struct step_range){process->cut.end_step, process->cut.end_step + 1},
                    &next);
        known.ns[ACTIVITY_EVALUATION] = fmax((double)(int64_t)next.evaluation_ns, 0);
        return known;
    }
    known = stored_account(outside->after_ns, outside->n_after_ns);
    if (process->steps.count || began_midway(process)) {
        account_move(&known, ACTIVITY_STARTUP, ACTIVITY_OTHER, INFINITY);
    } else {
        /* The timeline counts from the first call with a role. */
        known.ns[ACTIVITY_STARTUP] += fmax(time->after.ns - account_total_ns(&known), 0);
    }
    return known;
}

/* For all the steps that the job's account covers. */
static struct time_account true_account_of_steps(const struct process *process, struct step_range steps)
{
    struct time_account account = account_of_steps(process, steps);
    for (int activity = 0; activity < ACTIVITY_COUNT; activity++)
        account.ns[activity] = fmax(account.ns[activity] + process->deep_excess_ns[activity], 0);
    return account;
}

static struct rank_time rank_time_of(const struct process *process)
{
    static const Pb__OutsideSteps UNKNOWN = PB__OUTSIDE_STEPS__INIT;
    const Pb__OutsideSteps *outside = process->info->outside_steps ? process->info->outside_steps : &UNKNOWN;
    uint32_t count = process_steps_done(process);
    struct rank_time time = {
        .process = process, .start_ns = process->info->start_ns, .last_ns = end_of_steps(process, count)};
    if (time.last_ns) {
        time.first_ns = process_recorded_step(process, 0).start_ns;
        /* Before the first whole step, an attached rank has the end of one that it did not see begin. */
        if (process->info->attached || time.first_ns < time.start_ns)
            time.start_ns = time.first_ns;
        time.steps = true_account_of_steps(process, (struct step_range){0, count});
        explain_start(&time, outside);
    } else {
        time.first_ns = time.last_ns = time.start_ns;
    }
    time.last_ns = time.last_ns > time.first_ns ? time.last_ns : time.first_ns;
    time.end_ns = process_end_ns(process) > time.last_ns ? process_end_ns(process) : time.last_ns;
    /* Steps that are the GPU's reach past the host's last. */
    double spare_ns = (double)(time.last_ns - time.first_ns) - account_total_ns(&time.steps);
    time.between = (struct stretch){fmax(spare_ns, 0), stored_account(outside->between_ns, outside->n_between_ns)};
    time.after.ns = fmax((double)(time.end_ns - time.last_ns) + fmin(spare_ns, 0), 0);
    time.after.known = explain_end(&time, outside);
    fit(&time.steps, (double)(time.end_ns - time.first_ns) - time.between.ns - time.after.ns);
    return time;
}

static double overlap_ns(struct time_range pause, uint64_t from_ns, uint64_t to_ns)
{
    return (double)minus_or_zero(pause.to_ns < to_ns ? pause.to_ns : to_ns,
                                 pause.from_ns > from_ns ? pause.from_ns : from_ns);
}

/* A step that was set aside counts as its neighbour, which leaves its pause among the time between steps. In any other,
 * as in evaluation, the pause is the step's largest item. */
static double take_from_steps(struct rank_time *time, struct time_range pause)
{
    double ns = overlap_ns(pause, time->first_ns, time->last_ns), taken_ns = take(&time->between.ns, ns);
    if (taken_ns >= ns)
        return taken_ns;
    uint32_t step = process_step_ending_after(time->process, pause.from_ns / 2 + pause.to_ns / 2);
    struct time_account own = account_of_steps(time->process, (struct step_range){step, step + 1});
    enum activity activity = largest_of(&own);
    return taken_ns + take(&time->steps.ns[activity], fmin(ns - taken_ns, own.ns[activity]));
}

static void take_pauses(struct rank_time *time, Pb__Pause *const *pauses, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const Pb__Pause *pause = pauses[i];
        bool is_idle = pause && pause->kind == PB__PAUSE_KIND__PAUSE_IDLE;
        /* Until a script shows that it trains, the collector takes it for idle, though it may be fetching its data. A
         * notebook's idle times are known better than its pauses tell them. */
        if (!pause || pause->kind == PB__PAUSE_KIND__PAUSE_WORK ||
            (is_idle && (!pause->step || is_notebook(time->process))))
            continue;
        struct time_range range = {pause->since_ns, pause->has_end_ns ? pause->end_ns : time->end_ns};
        double ns = take(&time->before.ns, overlap_ns(range, time->start_ns, time->first_ns)) +
                    take_from_steps(time, range) +
                    take(&time->after.ns, overlap_ns(range, time->last_ns, time->end_ns));
        time->paused_ns += is_idle ? 0 : ns;
    }
}

/* Returns what is left. The timeline's totals have it as other code, or before any work as start-up. */
static double take_idle(struct stretch *stretch, double idle_ns)
{
    double ns = take(&stretch->ns, idle_ns);
    take(&stretch->known.ns[ACTIVITY_STARTUP], ns - take(&stretch->known.ns[ACTIVITY_OTHER], ns));
    return idle_ns - ns;
}

/* A notebook's idle times are known only as sums, and lie in no step. */
static void take_idle_cells(struct rank_time *time)
{
    const struct process *process = time->process;
    const Pb__Process *info = process->info;
    if (info->idle_since_ns)
        take_idle(&time->after,
                  overlap_ns((struct time_range){info->idle_since_ns, UINT64_MAX}, time->last_ns, time->end_ns));
    if (!follows_training(process))
        take_idle(process->steps.count ? &time->before : &time->after, (double)info->early_idle_ns);
    double left_ns = take_idle(&time->after, take_idle(&time->between, (double)info->idle_ns));
    if (follows_training(process))
        take_idle(&time->before, left_ns);
}

static struct time_account account_of_process(const struct process *process, struct time_range *span)
{
    const Pb__Process *info = process->info;
    struct rank_time time = rank_time_of(process);
    take_idle_cells(&time);
    take_pauses(&time, &info->hang, 1);
    take_pauses(&time, &info->pause, 1);
    take_pauses(&time, info->stalls, info->n_stalls);
    take_pauses(&time, info->breaks, info->n_breaks);
    struct time_account account = time.steps;
    account.ns[ACTIVITY_PAUSED] = time.paused_ns;
    struct stretch *const stretches[] = {&time.before, &time.between, &time.after};
    for (size_t i = 0; i < COUNT_OF(stretches); i++) {
        fit(&stretches[i]->known, stretches[i]->ns);
        account_add(&account, &stretches[i]->known, 1);
    }
    *span = (struct time_range){time.start_ns, time.end_ns};
    return account;
}

static struct time_account account_of_selected_steps(const struct rank *rank)
{
    const struct process *process = rank->process;
    struct time_account account = true_account_of_steps(process, rank_steps(rank));
    struct step all = process_steps(process, rank_steps(rank));
    struct rank_time time = {.process = process, .first_ns = all.start_ns, .last_ns = all.end_ns, .steps = account};
    time.start_ns = time.first_ns;
    time.end_ns = time.last_ns;
    /* Without a pause, any difference is a host's lead over its GPU, or time in which no step was under way. */
    if (all.is_paused)
        time.between.ns = fmax((double)minus_or_zero(all.end_ns, all.start_ns) - account_total_ns(&account), 0);
    take_pauses(&time, process->info->stalls, process->info->n_stalls);
    take_pauses(&time, process->info->breaks, process->info->n_breaks);
    time.steps.ns[ACTIVITY_PAUSED] = time.paused_ns;
    time.steps.ns[ACTIVITY_OTHER] += time.between.ns;
    return time.steps;
}

struct time_account account_of_rank(const struct job *job, const struct rank *rank)
{
    return job->selection.has_steps ? account_of_selected_steps(rank)
                                    : account_of_process(rank->process, &(struct time_range){0});
}

struct attempt_time attempt_time_of(const struct job *job)
{
    struct attempt_time time = {0};
    double ranks = 0;
    ARRAY_EACH (rank, &job->ranks)
        ranks += selection_has_rank(&job->selection, rank->number);
    ARRAY_EACH (rank, &job->ranks) {
        if (!selection_has_rank(&job->selection, rank->number))
            continue;
        struct time_range span = {0};
        struct time_account own =
            job->selection.has_steps ? account_of_selected_steps(rank) : account_of_process(rank->process, &span);
        account_add(&time.account, &own, 1 / ranks);
        time.start_ns += (double)span.from_ns / ranks;
        time.end_ns += (double)span.to_ns / ranks;
    }
    return time;
}

static bool takes_attempt(const struct job *job, const struct attempt *attempt)
{
    const struct attempt *shown = &job->attempts.items[job->attempt];
    return attempt == shown ||
           (attempt->training == shown->training && !job->selection.attempt && !job->selection.has_steps);
}

size_t account_attempt_count(const struct job *job)
{
    size_t count = 0;
    ARRAY_EACH (attempt, &job->attempts)
        count += takes_attempt(job, attempt);
    return count;
}

struct time_account account_of_job(const struct job *job)
{
    struct time_account account = {0};
    double ended_ns = 0;
    ARRAY_EACH (attempt, &job->attempts) {
        if (!takes_attempt(job, attempt))
            continue;
        struct attempt_time time = attempt == &job->attempts.items[job->attempt] ? attempt_time_of(job) : attempt->time;
        account_add(&account, &time.account, 1);
        /* A job that was left and attached to again has gone on meanwhile. */
        account.ns[ACTIVITY_RESTART] += ended_ns > 0 ? fmax(time.start_ns - ended_ns, 0) : 0;
        ended_ns = attempt->was_detached ? 0 : fmax(time.end_ns, ended_ns);
    }
    return account;
}
