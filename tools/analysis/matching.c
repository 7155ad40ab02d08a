#include "tools/analysis/matching.h"

/* By the group's own count where there is one. Else by place in the step, which a gap spoils only for that step. */
static int compare_looks(const struct collective *a, const struct collective *b)
{
    int order = COMPARE(a->on_gpu, b->on_gpu);
    order = order ? order : COMPARE(a->inferred, b->inferred);
    order = order ? order : COMPARE((uintptr_t)a->group, (uintptr_t)b->group);
    order = order ? order : COMPARE(a->sequence, b->sequence);
    order = order || a->sequence ? order : COMPARE(a->step, b->step);
    return order ? order : COMPARE((uintptr_t)a->operation, (uintptr_t)b->operation);
}

static int compare_within_rank(const void *first, const void *second)
{
    const struct participation *a = first, *b = second;
    int order = compare_looks(a->collective, b->collective);
    order = order ? order : COMPARE(a->rank->number, b->rank->number);
    return order ? order : COMPARE(a->collective->entry_ns, b->collective->entry_ns);
}

static int compare_across_ranks(const void *first, const void *second)
{
    const struct participation *a = first, *b = second;
    int order = compare_looks(a->collective, b->collective);
    return order ? order : COMPARE(a->ordinal, b->ordinal);
}

static void keep_kernels_if_any(struct process *process)
{
    size_t kept = 0;
    ARRAY_EACH (collective, &process->collectives)
        if (collective->on_gpu)
            process->collectives.items[kept++] = *collective;
    process->collectives.count = kept ? kept : process->collectives.count;
}

static participations match(struct job *job)
{
    participations parts = {0};
    ARRAY_EACH (rank, &job->ranks) {
        keep_kernels_if_any(rank->process);
        ARRAY_EACH (collective, &rank->process->collectives) {
            /* Nothing says which peer one of these was with, so all of it counts as waiting. */
            if (strcmp(collective->operation, "send") == 0 || strcmp(collective->operation, "recv") == 0)
                collective->wait_ns = collective->end_ns - collective->entry_ns;
            else
                *ARRAY_PUSH(&parts) = (struct participation){.collective = collective, .rank = rank};
        }
    }
    ARRAY_SORT(&parts, compare_within_rank);
    for (size_t i = 1; i < parts.count; i++)
        if (parts.items[i].rank == parts.items[i - 1].rank &&
            !compare_looks(parts.items[i].collective, parts.items[i - 1].collective))
            parts.items[i].ordinal = parts.items[i - 1].ordinal + 1;
    ARRAY_SORT(&parts, compare_across_ranks);
    for (size_t i = 0; i < parts.count; i++)
        parts.items[i].begins = !i || compare_across_ranks(&parts.items[i - 1], &parts.items[i]) != 0;
    return parts;
}

static void find_waits(const struct job *job, const struct participation *parts, size_t count)
{
    const struct participation *last = parts;
    uint64_t last_entry_ns = 0, shortest_ns = UINT64_MAX;
    bool share_clock = true;
    for (const struct participation *part = parts; part < parts + count; part++) {
        const struct process *process = part->rank->process;
        uint64_t entry_ns = job_time(job, process, part->collective->entry_ns);
        uint64_t duration_ns = part->collective->end_ns - part->collective->entry_ns;
        share_clock &= job->hosts[process->part->host].is_aligned;
        if (share_clock ? entry_ns >= last_entry_ns : duration_ns < shortest_ns)
            last = part;
        last_entry_ns = entry_ns > last_entry_ns ? entry_ns : last_entry_ns;
        shortest_ns = duration_ns < shortest_ns ? duration_ns : shortest_ns;
    }
    for (const struct participation *part = parts; part < parts + count; part++) {
        struct collective *collective = part->collective;
        uint64_t duration_ns = collective->end_ns - collective->entry_ns;
        /* With no common clock: all end at about the same time, so the shortest was the last to come. */
        uint64_t wait_ns = share_clock ? last_entry_ns - job_time(job, part->rank->process, collective->entry_ns)
                                       : duration_ns - shortest_ns;
        /* An asynchronous call waits later and out of our sight, if at all. How early it was is the best that we have.
         */
        collective->wait_ns = wait_ns < duration_ns || collective->is_async ? wait_ns : duration_ns;
        collective->is_matched = true;
        collective->was_last = part == last;
    }
}

static void move_inferred_waits(struct process *process)
{
    ARRAY_EACH (collective, &process->collectives) {
        if (!collective->inferred || collective->step < 0 || (size_t)collective->step >= process->steps.count)
            continue;
        uint64_t *phases_ns = process->steps.items[collective->step].phases_ns;
        uint64_t moved_ns =
            collective->wait_ns < phases_ns[PHASE_BACKWARD] ? collective->wait_ns : phases_ns[PHASE_BACKWARD];
        phases_ns[PHASE_BACKWARD] -= moved_ns;
        phases_ns[PHASE_COLLECTIVES] += moved_ns;
    }
}

void job_match_collectives(struct job *job)
{
    participations parts = match(job);
    clocks_align(job, &parts);
    for (size_t first = 0, end = 1; first < parts.count; first = end++) {
        while (end < parts.count && !parts.items[end].begins)
            end++;
        if (end - first > 1)
            find_waits(job, &parts.items[first], end - first);
    }
    ARRAY_EACH (rank, &job->ranks)
        move_inferred_waits(rank->process);
    ARRAY_FREE(&parts);
}

const collective_list *job_collectives(const struct job *job, const struct rank *rank)
{
    (void)job;
    return &rank->process->collectives;
}
