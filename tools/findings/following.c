#include "tools/findings/following.h"

#include <math.h>

#include "collector/support/text.h"
#include "proto/rules/guesses.h"

enum {
    /* The members of a pool share the waking between them. */
    MOST_WAITS_PER_SIGNAL = 16,
    MOST_CHILDREN_READ = 8
};

/* Whether a frame is one of those in which threads or processes wait for each other, and wake each other. */
static bool is_handover(const struct call_tree *tree, const struct branch *branch)
{
    for (; is_standard_library(branch->code); branch = &tree->branches.items[branch->parent]) {
        if (is_handover_file(branch->code->file))
            return true;
        if (branch->parent < 0)
            break;
    }
    return false;
}

static enum line_state state_of(const struct call_tree *tree, const double *amounts)
{
    double ns[LINE_SYNC + 1] = {0};
    for (size_t i = 0; i < tree->branches.count; i++) {
        const struct branch *branch = &tree->branches.items[i];
        ns[is_gpu_operation(branch->symbol)                        ? LINE_GPU_WORK
           : branch->activity == ACTIVITY_GC                       ? LINE_GC
           : branch->activity == ACTIVITY_COMPILE                  ? LINE_COMPILING
           : branch->frame->kind == PB__NAME_KIND__NAME_CUDA_ALLOC ? LINE_ALLOCATING
           : branch->is_asleep                                     ? LINE_ASLEEP
                                                                   : LINE_RUNNING] += amounts[i];
    }
    double half_ns = amounts_sum(tree, amounts) / 2;
    for (enum line_state state = 0; state <= LINE_SYNC; state++)
        if (ns[state] > half_ns)
            return state;
    return LINE_RUNNING;
}

static struct library_cause library_below(const struct call_tree *tree, const double *amounts, struct spot site)
{
    struct library_tally tally = library_tally_new(tree->process->part->run);
    const struct branch *branches = tree->branches.items;
    for (size_t i = 0; i < tree->branches.count; i++) {
        for (int32_t at = (int32_t)i; amounts[i] > 0 && at >= 0 && branches[at].symbol->function != site.function;
             at = branches[at].parent)
            *ARRAY_PUSH(&tally.path) = branches[at].symbol->function;
        library_tally_add_path(&tally, amounts[i]);
    }
    return library_tally_end(&tally);
}

/* Leaves only that line's amounts. */
static struct blame blame_main_line(const struct call_tree *tree, const struct rank *rank, double *amounts)
{
    struct group line = largest_group(tree, amounts, by_site);
    if (line.amount <= 0)
        return (struct blame){.rank = rank};
    for (size_t i = 0; i < tree->branches.count; i++)
        amounts[i] = spots_are_same(tree->branches.items[i].site, line.spot) ? fmax(amounts[i], 0) : 0;
    return (struct blame){
        .cause = {.site = {.function = line.spot.function, .line = line.spot.line}, .excess_ns = line.amount},
        .rank = rank,
        .state = state_of(tree, amounts),
        .library = library_below(tree, amounts, line.spot),
    };
}

/* A forked process still has its parent's frames under its own, and they have nothing to do with its work. */
static bool is_own_work(const struct call_tree *tree, const struct branch *branch)
{
    if (!branch->site.function || branch->site.function->origin < PB__ORIGIN__ORIGIN_PACKAGE ||
        (branch->is_asleep && is_handover(tree, branch)))
        return false;
    for (; branch->parent >= 0 && branch->symbol->function != branch->site.function;
         branch = &tree->branches.items[branch->parent])
        if (branch->symbol->role == ROLE_CHILD)
            return false;
    return true;
}

/* The work of the threads that have woken another often enough. One that only sleeps beside the job wakes nobody. */
static double *work_of_wakers(const struct call_tree *tree, double waits, bool takes_lead)
{
    const struct branch *branches = tree->branches.items;
    double *times = call_tree_times(tree, NULL, CLOCK_OF_HOST), *signals = amounts_new(tree);
    for (size_t i = 0; i < tree->branches.count; i++)
        if (branches[i].calls > signals[branches[i].thread] && is_handover(tree, &branches[i]))
            signals[branches[i].thread] = branches[i].calls;
    for (size_t i = 0; i < tree->branches.count; i++)
        if (signals[branches[i].thread] * MOST_WAITS_PER_SIGNAL < fmax(waits, 1) ||
            (branches[i].is_lead && !takes_lead) || !is_own_work(tree, &branches[i]))
            times[i] = 0;
    free(signals);
    return times;
}

/* Of the children that `multiprocessing` has started, as for a pool, the busiest one's line. */
static struct blame blame_children(const struct rank *rank, struct step_range steps, double waits, double least_ns)
{
    const struct run *run = rank->process->part->run;
    const struct run_host *host = &run->hosts.items[rank->process->part->host];
    struct scope scope = scope_in_time(rank->process, steps.first, steps.end);
    struct blame busiest = {0};
    double all_ns = 0;
    for (size_t i = host->first_process, read = 0; i < host->end_process && read < MOST_CHILDREN_READ; i++) {
        const struct process *child = run->processes.items[i];
        if (child->info->parent != rank->process->id || child->info->status->has_worker_id || child->steps.count ||
            child->info->start_ns >= scope.to_ns || process_end_ns(child) <= scope.from_ns)
            continue;
        read++;
        struct call_tree tree = call_tree_in(child, scope);
        bool is_started_for_work = false;
        ARRAY_EACH (branch, &tree.branches)
            is_started_for_work |= branch->symbol->role == ROLE_CHILD;
        double *times = work_of_wakers(&tree, is_started_for_work ? waits : INFINITY, true);
        all_ns += amounts_sum(&tree, times);
        struct blame blame = blame_main_line(&tree, rank, times);
        busiest = blame.cause.excess_ns > busiest.cause.excess_ns ? blame : busiest;
        free(times);
        call_tree_free(&tree);
    }
    busiest.holder = HOLDER_PROCESS;
    return all_ns >= least_ns ? busiest : (struct blame){0};
}

/* It has no function unless the line waits for someone who has enough to do. */
static struct blame follow_wait(const struct call_tree *tree, const struct rank *rank, struct step_range steps,
                                const double *line_ns)
{
    const struct branch *branches = tree->branches.items;
    double waited_ns = 0, waits = 0;
    for (size_t i = 0; i < tree->branches.count; i++) {
        if (line_ns[i] > 0 && branches[i].is_asleep && is_handover(tree, &branches[i])) {
            waited_ns += line_ns[i];
            waits = fmax(waits, branches[branches[i].parent].calls);
        }
    }
    if (waited_ns <= amounts_sum(tree, line_ns) / 2)
        return (struct blame){0};
    double *times = work_of_wakers(tree, waits, false), least_ns = waited_ns * (double)step_count(steps) / 4;
    struct blame blame = {0};
    if (amounts_sum(tree, times) >= least_ns) {
        blame = blame_main_line(tree, rank, times);
        blame.holder = HOLDER_THREAD;
    }
    free(times);
    return blame.cause.site.function ? blame : blame_children(rank, steps, waits, least_ns);
}

struct blame follow_to_source(const struct call_tree *tree, const struct rank *rank, struct step_range steps,
                              const double *amounts)
{
    double *line_ns = array_copy(amounts, tree->branches.count, sizeof *amounts);
    struct blame blame = blame_main_line(tree, rank, line_ns);
    double data_ns = 0, fetching_ns = 0;
    for (size_t i = 0; i < tree->branches.count; i++) {
        const struct branch *branch = &tree->branches.items[i];
        /* A loader that evaluation waits for is part of that. */
        bool is_data =
            branch->activity == ACTIVITY_DATA || (branch->activity == ACTIVITY_EVALUATION && is_handover(tree, branch));
        data_ns += is_data ? line_ns[i] : 0;
        fetching_ns += branch->is_fetching ? line_ns[i] : 0;
    }
    blame.is_in_loader = fetching_ns > blame.cause.excess_ns / 2;
    if (rank->workers.count && !blame.is_in_loader && data_ns > blame.cause.excess_ns / 2)
        blame = blame_in_workers(blame, steps);
    struct blame holder = blame.cause.worker ? (struct blame){0} : follow_wait(tree, rank, steps, line_ns);
    free(line_ns);
    if (!holder.cause.site.function)
        return blame;
    holder.cause.excess_ns = blame.cause.excess_ns;
    holder.waiter = blame.cause.site;
    return holder;
}

struct blame follow_to_gil_holder(const struct call_tree *tree, const struct rank *rank, const double *times,
                                  double asleep_ns)
{
    if (rank->process->info->status->is_without_gil)
        return (struct blame){0};
    double *awake_ns = amounts_new(tree);
    for (size_t i = 0; i < tree->branches.count; i++) {
        const struct branch *branch = &tree->branches.items[i];
        /* A thread that runs a model too is doing the job's work. */
        bool is_aside = !tree->branches.items[branch->thread].phases_below;
        awake_ns[i] = is_aside && !branch->is_lead && !branch->is_asleep && is_own_work(tree, branch) ? times[i] : 0;
    }
    struct blame blame = {0};
    if (amounts_sum(tree, awake_ns) >= 0.75 * asleep_ns) {
        blame = blame_main_line(tree, rank, awake_ns);
        blame.cause.excess_ns = asleep_ns;
        blame.holder = HOLDER_THREAD;
    }
    free(awake_ns);
    return blame;
}
