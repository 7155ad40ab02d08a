#include "tools/analysis/matching.h"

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

static void add_to_step(struct process *process, const struct collective *collective)
{
    if (collective->step < 0 || (size_t)collective->step >= process->steps.count)
        return;
    struct step *step = &process->steps.items[collective->step];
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
    HASH_FIND(hh, *rows, key, sizeof key, row);
    if (!row) {
        row = allocate(1, sizeof *row);
        row->figures = (struct collective_figures){
            .operation = collective->operation, .module = collective->module, .on_gpu = collective->on_gpu};
        HASH_ADD(hh, *rows, figures, sizeof key, row);
    }
    return &row->figures;
}

static void add_to_figures(struct collective_figures *sum, const struct collective *collective)
{
    sum->calls++;
    sum->bytes += collective->bytes;
    sum->wait_ns += collective->is_async ? 0 : collective->wait_ns;
    /* The rest of an inferred one is the backward pass itself. */
    sum->transfer_ns +=
        collective->inferred ? 0 : minus_or_zero(collective->end_ns - collective->entry_ns, collective->wait_ns);
}

static void sum_up(const struct job *job, struct rank *rank, struct row **rows)
{
    const collective_list *list = job_collectives(job, rank);
    ARRAY_EACH (collective, list) {
        bool is_in_steps = collective->step >= (int64_t)rank->first_step && collective->step < (int64_t)rank->end_step;
        add_to_step(rank->process, collective);
        if (is_in_steps)
            add_to_figures(&rank->collectives, collective);
        if (rank->is_selected && (is_in_steps || !job->selection.has_steps))
            add_to_figures(row_for(rows, collective), collective);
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
