#include "tools/analysis/own_cost.h"

#include <math.h>

#include "tools/analysis/figures.h"

/* Timing a hook would double its cost, so these are fitted to docs/reference/performance.md. A call is two events.
 * In a loop of empty calls one costs EVENT_NS. The more the job does between two, the less of the hooks' and CPython's
 * data is still in the processor's caches: half of COLD_EVENT_NS is due at a gap of HALF_COLD_GAP_NS. */
static const double EVENT_NS = 35, COLD_EVENT_NS = 1200, HALF_COLD_GAP_NS = 25000;
static const double UNRECORDED_CALL_NS = 15, ALLOCATION_NS = 15;
/* As measured on an H100. Most of it is CUPTI's. */
static const double LAUNCH_NS = 2500;

/* Of work that is spread over so much time. */
static double cost_of(const Pb__HookWork *work, double span_ns)
{
    double events = (double)work->events, gap_ns = span_ns / fmax(events, 1);
    return events * (EVENT_NS + COLD_EVENT_NS * gap_ns / (gap_ns + HALF_COLD_GAP_NS)) +
           (double)work->unrecorded_calls * UNRECORDED_CALL_NS + (double)work->allocations * ALLOCATION_NS +
           (double)work->launches * LAUNCH_NS;
}

static double hooks_ns(const struct process *process)
{
    const Pb__Process *info = process->info;
    Pb__HookWork work = {.events = process->events,
                         .unrecorded_calls = info->status->unrecorded_calls,
                         .allocations = info->status->allocations,
                         .launches = info->launches};
    return cost_of(&work, (double)minus_or_zero(process_end_ns(process), info->start_ns));
}

/* What deep steps took beyond others is measured. It has the cost of their records, which so counts twice. */
static void add_step_cost(struct own_cost *cost, const struct job *job, const struct rank *rank)
{
    const struct process *process = rank->process;
    const Pb__HookWork *work = process->info->hook_work;
    struct rank_figures figures = rank_figures(job, rank);
    if (!work || !work->steps || !figures.steps)
        return;
    double deep_ns = 0;
    for (int activity = 0; activity < ACTIVITY_COUNT; activity++)
        deep_ns += process->deep_excess_ns[activity];
    cost->in_step_ns += cost_of(work, figures.mean_ns * work->steps) / work->steps;
    cost->in_step_ns += fmax(deep_ns, 0) / fmax((double)process->steps.count, 1);
    cost->step_ns += figures.mean_ns;
    cost->stepping_ranks++;
}

struct own_cost job_own_cost(const struct job *job)
{
    struct own_cost cost = {0};
    ARRAY_EACH (member, &job->members) {
        const struct process *process = member->process;
        const Pb__Status *status = process->info->status;
        cost.hooks_ns += process->info->imported ? 0 : hooks_ns(process);
        cost.sender_ns += (double)status->sender_cpu_ns;
        cost.process_bytes = status->recorder_bytes > cost.process_bytes ? status->recorder_bytes : cost.process_bytes;
        if (member->role == ROLE_RANK && !process->info->imported)
            cost.rank_ns += (double)minus_or_zero(process_end_ns(process), process->info->start_ns);
    }
    ARRAY_EACH (rank, &job->ranks)
        add_step_cost(&cost, job, rank);
    ARRAY_EACH (part, &job->run->parts) {
        const Pb__Part *info = (*part)->info;
        cost.disk_bytes += info->disk_bytes;
        if (!job->has_part[(*part)->index])
            continue;
        cost.collector_ns += (double)info->collector_cpu_ns;
        if (info->collector_peak_bytes > cost.collector_bytes)
            cost.collector_bytes = info->collector_peak_bytes;
    }
    return cost;
}
