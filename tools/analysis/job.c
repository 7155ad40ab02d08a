#include "tools/analysis/job.h"

#include "collector/support/text.h"
#include "proto/arch/clock.h"
#include "proto/fields.h"
#include "tools/analysis/deep_steps.h"
#include "tools/analysis/matching.h"
#include "tools/read/lead_in.h"
#include "tools/text/terminal.h"

enum {
    MAX_WARMUP_STEPS = 3
};

/* A search for a change in step times must not find one in a gap. So a lost step gets the phases of its neighbour,
 * and is still known by having no times. */
static void bridge_lost_steps(struct process *process)
{
    struct step_slice steps = process_slice(process, ALL_STEPS);
    const struct step *known = NULL;
    ARRAY_EACH (step, &steps)
        known = known || !step->end_ns ? known : step;
    ARRAY_EACH (step, &steps) {
        if (step->end_ns)
            known = step;
        else if (known)
            step_borrow_phases(step, known);
    }
}

struct step_range process_gpu_gap(const struct process *process, const Pb__GpuGap *gap)
{
    int64_t count = (int64_t)process->steps.count, first = process_step_number(process, gap->first_step),
            end = gap->has_end_step ? process_step_number(process, gap->end_step) : count;
    return (struct step_range){first < 0 ? 0 : first < count ? first : count, end < 0 ? 0 : end < count ? end : count};
}

static void mark_gap(struct process *process, const Pb__GpuGap *gap)
{
    struct step_range steps = process_gpu_gap(process, gap);
    if (!step_count(steps))
        return;
    process_need_edge(process, steps.first);
    process_need_edge(process, steps.end);
    struct step_slice slice = process_slice(process, steps);
    ARRAY_EACH (step, &slice)
        process->has_gpu_gaps = step->lacks_gpu_data = true;
}

static void mark_steps_without_gpu_data(struct process *process)
{
    const Pb__Process *info = process->info;
    for (size_t i = 0; i < info->n_gpu_gaps; i++)
        mark_gap(process, info->gpu_gaps[i]);
    if (info->has_gpu_awaited_from_step)
        mark_gap(process, &(Pb__GpuGap){.first_step = info->gpu_awaited_from_step});
}

static void choose_steps(struct rank *rank, const struct selection *selection)
{
    struct process *process = rank->process;
    uint32_t count = process_steps_done(process),
             warmup = count > 1 && !process->info->imported && !process->info->attached;
    while (warmup && warmup < MAX_WARMUP_STEPS && warmup + 1 < count && process_step(process, warmup).compile_ns)
        warmup++;
    if (warmup && process->info->setup_steps > warmup && process->info->setup_steps < count)
        warmup = process->info->setup_steps;
    rank->warmup_steps = selection->has_steps ? 0 : warmup;
    rank->end_step = selection->has_steps && selection->end_step < count ? selection->end_step : count;
    rank->first_step = !selection->has_steps ? warmup : selection->first_step < count ? selection->first_step : count;
    process_need_section(process, rank->first_step);
    /* What a step that has not ended adds to the totals is not worth a second reading. */
    (rank->end_step < count ? process_need_section : process_need_edge)(process, rank->end_step);
}

static char *apply_selection(struct job *job)
{
    const struct selection *selection = &job->selection;
    bool has_rank = false, has_step = false;
    uint32_t *numbers = allocate(job->ranks.count, sizeof *numbers);
    ARRAY_EACH (rank, &job->ranks) {
        numbers[rank - job->ranks.items] = rank->number;
        rank->is_selected = selection_has_rank(selection, rank->number);
        choose_steps(rank, selection);
        has_rank |= rank->is_selected;
        /* The step that a rank is in, or died in, may be asked for too. */
        has_step |=
            rank->is_selected && rank->process->steps.count && selection->first_step <= rank->process->steps.count;
    }
    ARRAY_EACH (member, &job->members)
        member->is_selected = member->rank ? member->rank->is_selected : !selection->ranks.count;
    const char *known_ranks = phrase_numbers(numbers, job->ranks.count);
    free(numbers);

    uint32_t steps = job->attempts.items[job->attempt].steps;
    if (selection->ranks.count && !has_rank)
        return text_format("the run has no such rank; it has %s", known_ranks[0] ? known_ranks : "none");
    if (selection->has_steps && !has_step)
        return steps ? text_format("the run has no such step; it has 0:%u", steps)
                     : text_format("the run has no steps");
    return NULL;
}

static int compare_hosts(const void *first, const void *second)
{
    const struct rank *a = *(struct rank *const *)first, *b = *(struct rank *const *)second;
    int order = COMPARE(a->process->part->host, b->process->part->host);
    return order ? order : COMPARE(a->number, b->number);
}

static void group_by_host(struct job *job)
{
    ARRAY_EACH (rank, &job->ranks)
        *ARRAY_PUSH(&job->ranks_by_host) = rank;
    ARRAY_SORT(&job->ranks_by_host, compare_hosts);
    ARRAY_EACH (rank, &job->ranks_by_host) {
        struct host *host = &job->hosts[(*rank)->process->part->host];
        host->ranks.items = host->ranks.count++ ? host->ranks.items : rank;
    }
    ARRAY_EACH (member, &job->members) {
        struct host *host = &job->hosts[member->process->part->host];
        host->members.items = host->members.count++ ? host->members.items : member;
    }
}

bool *job_selected_hosts(const struct job *job)
{
    bool *hosts = allocate(job->run->hosts.count, sizeof *hosts);
    ARRAY_EACH (member, &job->members)
        hosts[member->process->part->host] |= member->is_selected;
    return hosts;
}

void job_free(struct job *job)
{
    if (!job)
        return;
    ARRAY_EACH (rank, &job->ranks)
        ARRAY_FREE(&rank->workers);
    for (size_t host = 0; host < job->run->hosts.count; host++)
        ARRAY_FREE(&job->hosts[host].pieces);
    meetings_free(job->meetings);
    ARRAY_FREE(&job->attempts);
    ARRAY_FREE(&job->members);
    ARRAY_FREE(&job->ranks);
    ARRAY_FREE(&job->ranks_by_host);
    ARRAY_FREE(&job->collectives);
    free(job->has_part);
    free(job->hosts);
    free(job);
}

struct job *job_new(struct run *run, struct selection selection, char **problem)
{
    struct job *job = allocate(1, sizeof *job);
    *job = (struct job){.run = run, .selection = selection, .hosts = allocate(run->hosts.count, sizeof *job->hosts)};
    run_drop_false_steps(run);
    if ((*problem = job_take_attempt(job))) {
        job_free(job);
        return NULL;
    }

    ARRAY_EACH (member, &job->members) {
        const Pb__Process *info = member->process->info;
        uint32_t size = info->status->has_group_size ? info->status->group_size : info->status->world_size;
        job->world_size = member->role == ROLE_RANK && size > job->world_size ? size : job->world_size;
    }
    group_by_host(job);
    job_align_steps(job);
    ARRAY_EACH (rank, &job->ranks)
        if (!run->plan.sought.end) {
            bridge_lost_steps(rank->process);
            mark_steps_without_gpu_data(rank->process);
        }
    job->attempts.items[job->attempt].steps = job_most_steps(job);
    if ((*problem = apply_selection(job))) {
        job_free(job);
        return NULL;
    }
    job_set_pauses_aside(job);
    if (!selection.is_glance)
        job_match_collectives(job);
    job_set_deep_steps_aside(job);
    struct attempt *shown = &job->attempts.items[job->attempt];
    job->state = shown->state = job_attempt_state(job, shown);
    return job;
}
