#include "tools/analysis/matching.h"

#include "proto/hash.h"
#include "tools/analysis/series.h"
#include "tools/progress.h"
#include "tools/terminal.h"

static void find_wait(void *context, const struct rank *rank, struct collective *collective, struct meeting *meeting)
{
    if (meeting->attendance < 2)
        return;
    uint64_t duration_ns = collective->end_ns - collective->entry_ns;
    /* With no common clock: all end at about the same time, so the shortest was the last to come. */
    uint64_t wait_ns = meeting->lacks_clock ? minus_or_zero(duration_ns, meeting->shortest_ns)
                                            : minus_or_zero(meeting->all.last_entry_ns,
                                                            job_time(context, rank->process, collective->entry_ns));
    /* An asynchronous call waits later and out of our sight, if at all. How early it was is the best that we have. */
    collective->wait_ns = wait_ns < duration_ns || collective->is_async ? wait_ns : duration_ns;
    collective->is_matched = true;
    collective->was_last = rank == (meeting->lacks_clock ? meeting->quickest : meeting->last);
}

const collective_list *job_collectives(const struct job *job, const struct rank *rank)
{
    if (job->ranks.count > 1)
        meetings_visit(job, rank, find_wait, (void *)job);
    collective_list *list = rank_collectives(rank);
    ARRAY_EACH (collective, list)
        if (is_point_to_point(collective))
            collective->wait_ns = collective->end_ns - collective->entry_ns;
    return list;
}

/* Those of the steps from `first` up to `end` that a collective stands for. */
static struct step_range steps_covered(const struct collective *collective, uint32_t first, uint32_t end)
{
    int64_t own_first = (int64_t)collective->step - collective->steps_before, own_end = own_first + collective->weight;
    if (collective->step < 0)
        return (struct step_range){0};
    return (struct step_range){own_first > first ? (uint32_t)own_first : first,
                               own_end < end ? (uint32_t)own_end : end};
}

static void add_to_step(struct step *step, const struct collective *collective)
{
    step->collectives.wait_ns += collective->wait_ns;
    step->collectives.matched += collective->is_matched;
    step->collectives.last += collective->was_last;
    uint64_t backward_ns = collective->inferred ? step->phases_ns[PHASE_BACKWARD] : 0;
    uint64_t moved_ns = collective->wait_ns < backward_ns ? collective->wait_ns : backward_ns;
    step->phases_ns[PHASE_BACKWARD] -= moved_ns;
    step->phases_ns[PHASE_COLLECTIVES] += moved_ns;
}

struct row {
    struct collective_figures figures; /* its first two fields are the key */
    UT_hash_handle hh;
};

static struct collective_figures *row_for(struct row **rows, const struct collective *collective)
{
    const char *key[] = {collective->operation, collective->module};
    struct row *row;
    unsigned hash = (unsigned)hash_bytes(key, sizeof key, 0);
    HASH_FIND_BYHASHVALUE(hh, *rows, key, sizeof key, hash, row);
    if (!row) {
        row = allocate(1, sizeof *row);
        row->figures = (struct collective_figures){
            .operation = collective->operation, .module = collective->module, .on_gpu = collective->on_gpu};
        HASH_ADD_BYHASHVALUE(hh, *rows, figures, sizeof key, hash, row);
    }
    return &row->figures;
}

static void add_to_figures(struct collective_figures *sum, const struct collective *collective, uint64_t times)
{
    uint64_t transfer_ns = minus_or_zero(collective->end_ns - collective->entry_ns, collective->wait_ns);
    sum->calls += times;
    sum->bytes += times * collective->bytes;
    sum->wait_ns += collective->is_async ? 0 : times * collective->wait_ns;
    /* The rest of an inferred one is the backward pass itself. */
    sum->transfer_ns += collective->inferred ? 0 : times * transfer_ns;
}

static void sum_up(const struct job *job, struct rank *rank, struct row **rows)
{
    const collective_list *list = job_collectives(job, rank);
    ARRAY_EACH (collective, list) {
        struct step_range steps = steps_covered(collective, 0, (uint32_t)rank->process->steps.count);
        for (uint32_t step = steps.first; step < steps.end; step++)
            add_to_step(&rank->process->steps.items[step], collective);
        size_t in_means = step_count(steps_covered(collective, rank->first_step, rank->end_step));
        size_t in_selection = job->selection.has_steps ? in_means : collective->weight;
        add_to_figures(&rank->collectives, collective, in_means);
        if (rank->is_selected && in_selection)
            add_to_figures(row_for(rows, collective), collective, in_selection);
    }
}

static int compare_costs(const void *first, const void *second)
{
    const struct collective_figures *a = first, *b = second;
    return COMPARE(b->wait_ns + b->transfer_ns, a->wait_ns + a->transfer_ns);
}

void job_match_collectives(struct job *job)
{
    job->meetings = (struct meetings *)phrase_keep(allocate(1, sizeof *job->meetings));
    progress_begin("matching collectives", 2 * job->ranks.count);
    clocks_align(job);
    struct row *rows = NULL;
    ARRAY_EACH (rank, &job->ranks_by_host) {
        sum_up(job, *rank, &rows);
        progress_advance(1);
    }
    progress_end();

    struct row *row = rows;
    HASH_CLEAR(hh, rows);
    for (struct row *next; row; row = next) {
        next = row->hh.next;
        *ARRAY_PUSH(&job->collectives) = row->figures;
        free(row);
    }
    ARRAY_SORT(&job->collectives, compare_costs);
}
