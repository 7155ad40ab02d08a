#include "tools/export/budget.h"

#include "tools/findings/findings.h"

enum {
    SLICES_WORTH_FOLDING = 500000,
    SAMPLED_HOSTS = 4,
    /* Two before a change and two after it. Where fewer of every rank would fit, there are fewer ranks instead. */
    FEWEST_USEFUL_STEPS = 4,
    /* More than this are too many to look through, and slow in a browser however few their slices. */
    MOST_RANKS_OF_LARGE_RUN = 64
};

struct slice_estimate {
    uint64_t all, unfolded; /* slices */
};

struct estimating {
    const struct job *job;
    struct slice_estimate slices;
    uint64_t events;
};

static void add_slices(struct slice_estimate *slices, const struct process *process)
{
    const window_list *windows = process_windows(process);
    ARRAY_EACH (window, windows) {
        for (const struct total *total = window->totals; total < window->totals + window->total_count; total++) {
            slices->all += total->symbol->kind == PB__NAME_KIND__NAME_LAYER ? 0 : total->calls;
            slices->unfolded += total->symbol->kind == PB__NAME_KIND__NAME_RANGE ? total->calls : 0;
        }
        for (size_t i = 0; i < window->node_count; i++)
            slices->unfolded += window->nodes[i].calls;
    }
}

static void add_host(void *context, size_t host, void *folded, const struct symbol *const *symbols, size_t count)
{
    (void)folded, (void)symbols, (void)count;
    struct estimating *estimating = context;
    ARRAY_EACH (member, &estimating->job->hosts[host].members) {
        if (!member->is_selected)
            continue;
        estimating->events += member->process->events;
        add_slices(&estimating->slices, member->process);
    }
}

/* Each host's windows must be read, so a few hosts stand for the rest, in proportion to their events. */
static struct slice_estimate estimate_slices(const struct job *job)
{
    struct estimating sampled = {.job = job};
    bool *hosts = job_selected_hosts(job);
    for (size_t host = 0, count = 0; host < job->run->hosts.count; host++)
        hosts[host] = hosts[host] && ++count <= SAMPLED_HOSTS;
    run_visit_windows(job->run, (struct window_visitor){&sampled, hosts, NULL, add_host});
    free(hosts);
    struct slice_estimate slices = sampled.slices;
    uint64_t events = 0;
    ARRAY_EACH (member, &job->members)
        events += member->is_selected ? member->process->events : 0;
    double scale = sampled.events ? (double)events / (double)sampled.events : 1;
    return (struct slice_estimate){(uint64_t)((double)slices.all * scale), (uint64_t)((double)slices.unfolded * scale)};
}

static size_t selected_ranks(const struct job *job)
{
    size_t count = 0;
    ARRAY_EACH (rank, &job->ranks)
        count += rank->is_selected;
    return count;
}

/* Those that the findings name, and the lowest of the others to compare them with. */
static void choose_ranks(struct job *job, const findings *found, size_t count)
{
    bool *is_chosen = allocate(job->ranks.count, sizeof *is_chosen);
    size_t chosen = 0;
    ARRAY_EACH (finding, found) {
        size_t index = finding->rank ? (size_t)(finding->rank - job->ranks.items) : 0;
        if (finding->rank && finding->rank->is_selected && !is_chosen[index] && chosen < (count + 1) / 2)
            chosen += is_chosen[index] = true;
    }
    for (size_t i = 0; i < job->ranks.count; i++) {
        if (job->ranks.items[i].is_selected && !is_chosen[i] && chosen < count)
            chosen += is_chosen[i] = true;
        job->ranks.items[i].is_selected = is_chosen[i];
    }
    ARRAY_EACH (member, &job->members)
        member->is_selected = member->rank && member->rank->is_selected;
    free(is_chosen);
}

/* So many steps around one, within the nearest stretch that still has its detail. */
static struct step_range steps_around(const struct job *job, uint32_t step, uint32_t count)
{
    uint32_t steps = job->attempts.items[job->attempt].steps;
    step_ranges left = steps_left(job);
    struct step_range within = {0, steps + 1};
    uint64_t least_distance = UINT64_MAX;
    ARRAY_EACH (range, &left) {
        uint64_t distance = minus_or_zero(range->first, step) + minus_or_zero(step + 1, range->end);
        within = distance <= least_distance ? *range : within;
        least_distance = distance < least_distance ? distance : least_distance;
    }
    ARRAY_FREE(&left);

    /* The unfinished step after the last comes on top of the count. */
    uint64_t end = (uint64_t)step + (count + 1) / 2;
    end = end > (uint64_t)within.first + count ? end : (uint64_t)within.first + count;
    end = end < within.end && end < steps ? end : within.end;
    uint32_t first = (uint32_t)minus_or_zero(end < steps ? end : steps, count);
    return (struct step_range){first > within.first ? first : within.first, (uint32_t)end};
}

static double share_with_detail(const struct job *job)
{
    step_ranges left = steps_left(job);
    uint64_t count = 0;
    ARRAY_EACH (range, &left)
        count += range->end - range->first;
    ARRAY_FREE(&left);
    /* Hosts may have kept different steps, and so have none in common. */
    return count ? (double)count / (job->attempts.items[job->attempt].steps + 1.0) : 1;
}

static uint64_t longest_life_ns(const struct job *job)
{
    uint64_t longest_ns = 0;
    ARRAY_EACH (member, &job->members) {
        uint64_t life_ns = minus_or_zero(process_end_ns(member->process), member->process->info->start_ns);
        longest_ns = member->is_selected && life_ns > longest_ns ? life_ns : longest_ns;
    }
    return longest_ns;
}

struct export_plan export_plan_for(struct job *job, const struct export_format *format)
{
    if (job->selection.has_steps)
        return (struct export_plan){0};
    struct slice_estimate slices = estimate_slices(job);
    struct export_plan plan = {.folds = slices.all > SLICES_WORTH_FOLDING && slices.all > slices.unfolded};
    /* With old detail gone, every step is still listed, which is what a long run has too much of. */
    uint32_t steps = job->attempts.items[job->attempt].steps;
    size_t ranks = selected_ranks(job);
    double expected = (double)slices.unfolded * share_with_detail(job) + (double)steps * (double)ranks;
    if (!format->max_slices || expected <= (double)format->max_slices)
        return plan;

    double share = (double)format->max_slices / (double)(slices.unfolded + 1);
    findings found = job_findings(job);
    double fitting_ranks = share * steps / FEWEST_USEFUL_STEPS * (double)ranks;
    fitting_ranks = steps < 2 || fitting_ranks > MOST_RANKS_OF_LARGE_RUN ? MOST_RANKS_OF_LARGE_RUN : fitting_ranks;
    size_t kept = fitting_ranks < 2 ? 2 : (size_t)fitting_ranks;
    if (!job->selection.ranks.count && kept < ranks) {
        choose_ranks(job, &found, kept);
        plan.narrows_ranks = true;
        share *= (double)ranks / (double)kept;
    }
    if (share < 1 && steps < 2) {
        plan.last_ns = (uint64_t)(share * (double)longest_life_ns(job));
    } else if (share < 1) {
        /* Around the step where the worst finding began. Otherwise the last ones. */
        bool has_start = found.count && found.items[0].since_step >= 0;
        uint32_t count = (uint32_t)(share * steps);
        struct step_range range =
            steps_around(job, has_start ? (uint32_t)found.items[0].since_step : steps, count ? count : 1);
        plan.gone_step =
            has_start && (found.items[0].since_step < range.first || found.items[0].since_step >= range.end)
                ? (uint32_t)found.items[0].since_step + 1
                : 0;
        job->selection.has_steps = plan.narrows_steps = true;
        job->selection.first_step = range.first;
        job->selection.end_step = range.end;
    }
    return plan;
}
