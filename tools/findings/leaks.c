#include "tools/findings/leaks.h"

#include <math.h>

#include "tools/findings/holders.h"

#define MIB (1024.0 * 1024)

/* Tensors are counted at the same point of each step. A process's memory also follows its allocator's moods. */
static const struct least_growth LEAST_TENSORS = {.amount = 64 * MIB, .share = 0.02},
                                 LEAST_PRIVATE = {.amount = 128 * MIB, .share = 0.1},
                                 LEAST_IN_WORKERS = {.amount = 256 * MIB, .share = 0.25},
                                 LEAST_DESCRIPTORS = {.amount = 100, .share = 0.1};
static const double LEAST_COPIED_BY_EACH = 128 * MIB, LEAST_SHARE_OF_LINE = 1.0 / 3, CLEAR_SHARE = 0.8;

static struct growth growth_in(const struct rank *rank, enum counter_id counter, struct least_growth least,
                               bool has_run_out)
{
    least.is_cut_short = has_run_out;
    least.amount /= has_run_out ? 2 : 1;
    return rank_growth(rank, counter, least);
}

static double level_at(const struct rank *rank, uint32_t step, enum counter_id counter)
{
    return (double)process_step(rank->process, step).counters[counter];
}

/* The first and the last of a pool's history that lie within a growth. */
struct stretch {
    size_t first, last;
};

static struct stretch stretch_of(const struct process *process, const Pb__MemoryPool *pool, struct growth growth)
{
    struct stretch stretch = {0};
    for (size_t i = 0; i < pool->n_history_steps; i++) {
        int64_t step = process_step_number(process, pool->history_steps[i]);
        stretch.first = step < growth.first_step ? i + 1 : stretch.first;
        stretch.last = step <= growth.last_step ? i : stretch.last;
    }
    stretch.first -= stretch.first && stretch.first >= stretch.last;
    return stretch;
}

static double grown_over(const uint64_t *history, size_t count, struct stretch stretch)
{
    return stretch.first < stretch.last && stretch.last < count
               ? (double)history[stretch.last] - (double)history[stretch.first]
               : 0;
}

static const Pb__MemoryPlace *outer_place(const Pb__MemoryHolder *holder)
{
    return holder->caller ? holder->caller : holder->place;
}

static bool is_same_place(const Pb__MemoryPlace *a, const Pb__MemoryPlace *b)
{
    return a && b && a->line == b->line && a->file && b->file && strcmp(a->file, b->file) == 0;
}

/* The line that called the model, unless a line within it stands out that nothing else leads to. */
static void blame_line(struct leak *leak, struct stretch stretch, double all_grown)
{
    const Pb__MemoryPool *pool = leak->pool;
    for (size_t i = 0; i < pool->n_lines; i++) {
        const Pb__MemoryHolder *holder = pool->lines[i];
        double own = grown_over(holder->history_bytes, holder->n_history_bytes, stretch), together = 0, most = 0;
        for (Pb__MemoryHolder *const *other = pool->lines; other < pool->lines + pool->n_lines; other++) {
            double grown = grown_over((*other)->history_bytes, (*other)->n_history_bytes, stretch);
            together += is_same_place(outer_place(holder), outer_place(*other)) ? grown : 0;
            most = is_same_place(outer_place(holder), outer_place(*other)) ? fmax(most, grown) : most;
        }
        double share = fmin(together / all_grown, 1);
        if (own < most || share < LEAST_SHARE_OF_LINE || share <= leak->place_share)
            continue;
        bool stands_out = holder->place && own >= CLEAR_SHARE * together && !holder->has_other_callers;
        leak->place = stands_out ? holder->place : outer_place(holder);
        leak->largest = holder;
        leak->place_share = share;
        leak->largest_share = own / all_grown;
    }
}

static struct leak leak_of_tensors(const struct rank *rank, struct growth growth, bool is_on_device)
{
    const Pb__Process *info = rank->process->info;
    struct leak leak = {.form = LEAK_TENSORS, .growth = growth, .pool = process_pool(rank->process, is_on_device)};
    struct stretch best = {0};
    double most = 0;
    for (size_t i = 0; i < info->n_memory_pools; i++) {
        const Pb__MemoryPool *pool = info->memory_pools[i];
        struct stretch stretch = stretch_of(rank->process, pool, growth);
        double grown = grown_over(pool->history_bytes, pool->n_history_bytes, stretch);
        if ((pool->has_device != 0) == is_on_device && grown > most) {
            most = grown;
            best = stretch;
            leak.pool = pool;
        }
    }
    if (most > 0)
        blame_line(&leak, best, most);
    return leak;
}

static struct leak device_leak(const struct rank *rank, bool has_run_out)
{
    struct growth growth = growth_in(rank, COUNTER_GPU_TENSORS, LEAST_TENSORS, has_run_out);
    if (!growth.per_step || !process_pool(rank->process, true))
        return (struct leak){0};
    struct leak leak = leak_of_tensors(rank, growth, true);
    leak.limit = leak.pool->capacity_bytes;
    leak.left = minus_or_zero(leak.limit, pool_moment(leak.pool, AT_PEAK)->bytes);
    return leak;
}

static bool process_has_grown_too(const struct rank *rank, struct growth tensors)
{
    /* Blocks from before an attach are unknown, so tensors that merely replace them seem to pile up. Growth of the
     * process that begins much later, or is much faster, may have some other cause. */
    if (rank->process->info->attached) {
        struct growth private = rank_growth(rank, COUNTER_PRIVATE_BYTES, LEAST_TENSORS);
        return private.per_step >= tensors.per_step / 2 && private.per_step <= 2 * tensors.per_step &&
               private.first_step <= tensors.first_step + (tensors.last_step - tensors.first_step) / 4;
    }
    struct step first = process_step(rank->process, tensors.first_step),
                last = process_step(rank->process, tensors.last_step);
    uint64_t resident = minus_or_zero(last.resident_bytes, first.resident_bytes),
             private = minus_or_zero(last.counters[COUNTER_PRIVATE_BYTES], first.counters[COUNTER_PRIVATE_BYTES]);
    return rank->process->info->imported ||
           fmax((double)resident, (double)private) >= tensors.per_step * (tensors.last_step - tensors.first_step) / 3;
}

static bool follows_tensors(const struct process *process)
{
    const Pb__Status *status = process->info->status;
    for (size_t i = 0; i < status->n_sources; i++)
        if (status->sources[i]->source == PB__SOURCE__SOURCE_MEMORY)
            return status->sources[i]->state == PB__SOURCE_STATE__SOURCE_RECORDING;
    return process_pool(process, false);
}

static struct leak host_leak(const struct rank *rank, bool has_run_out)
{
    struct growth tensors = growth_in(rank, COUNTER_HOST_TENSORS, LEAST_TENSORS, has_run_out),
                  private = growth_in(rank, COUNTER_PRIVATE_BYTES, LEAST_PRIVATE, has_run_out);
    if (tensors.per_step && process_has_grown_too(rank, tensors)) {
        struct leak leak = leak_of_tensors(rank, tensors, false);
        leak.outside_per_step =
            CLEAR_SHARE * private.per_step > tensors.per_step ? private.per_step - tensors.per_step : 0;
        return leak;
    }
    if (!private.per_step)
        return (struct leak){0};
    if (tensors.per_step && rank->process->info->attached)
        return (struct leak){.form = LEAK_UNDIVIDED, .growth = private};
    double in_tensors = level_at(rank, private.last_step, COUNTER_HOST_TENSORS) -
                        level_at(rank, private.first_step, COUNTER_HOST_TENSORS);
    /* The tensors' own level is the better witness, and it does not keep growing. */
    if (in_tensors > private.per_step * (private.last_step - private.first_step) / 3)
        return (struct leak){0};
    return (struct leak){.form = follows_tensors(rank->process) ? LEAK_OUTSIDE_TENSORS : LEAK_UNDIVIDED,
                         .growth = private};
}

/* The steps that the workers' memory took to come near its highest. */
static void time_copying(const struct rank *rank, struct growth *growth)
{
    levels series = levels_of(rank->process, rank_steps(rank), COUNTER_WORKERS_PRIVATE);
    double highest = 0;
    ARRAY_EACH (level, &series)
        highest = fmax(highest, level->value);
    growth->first_step = rank->first_step;
    growth->last_step = rank->end_step - 1;
    ARRAY_EACH (level, &series)
        if (level->value >= 0.95 * highest && level->step < growth->last_step)
            growth->last_step = level->step;
    growth->per_step = (growth->to - growth->from) / (growth->last_step - growth->first_step + 1);
    ARRAY_FREE(&series);
}

/* It ends when all has been copied, and begins anew with each epoch's workers. Of those, the worst count. */
static struct leak copying_leak(const struct rank *rank)
{
    size_t places = rank->most_workers < LIMIT_PROCESSES ? rank->most_workers : LIMIT_PROCESSES;
    const Pb__Process **worst = allocate(places + 1, sizeof *worst);
    ARRAY_EACH (worker, &rank->workers) {
        const Pb__Process *info = (*worker)->info, **place = &worst[info->status->worker_id % (places + 1)];
        *place = !*place || info->copied_bytes > (*place)->copied_bytes ? info : *place;
    }
    struct leak leak = {0};
    double copied = 0, count = 0;
    for (size_t i = 0; i < places; i++) {
        count += worst[i] != NULL;
        copied += worst[i] ? (double)worst[i]->copied_bytes : 0;
        leak.growth.from += worst[i] ? (double)worst[i]->first_private_bytes : 0;
        leak.growth.to += worst[i] ? (double)worst[i]->peak_private_bytes : 0;
    }
    free(worst);
    if (!count || copied < LEAST_COPIED_BY_EACH * count || leak.growth.to <= leak.growth.from)
        return (struct leak){0};
    leak.form = LEAK_COPIED;
    time_copying(rank, &leak.growth);
    return leak;
}

static struct leak undivided_leak(struct growth growth)
{
    return (struct leak){.form = growth.per_step ? LEAK_UNDIVIDED : LEAK_NONE, .growth = growth};
}

struct leak rank_leak(const struct rank *rank, enum resource resource, bool has_run_out)
{
    if (!step_count(rank_steps(rank)))
        return (struct leak){0};
    if (resource == RESOURCE_DEVICE)
        return device_leak(rank, has_run_out);
    if (resource == RESOURCE_DESCRIPTORS) {
        struct leak leak = undivided_leak(growth_in(rank, COUNTER_DESCRIPTORS, LEAST_DESCRIPTORS, has_run_out));
        leak.limit = rank->process->info->status->descriptor_limit;
        leak.left = minus_or_zero(leak.limit, (uint64_t)leak.growth.to);
        return leak;
    }
    struct leak leak = resource == RESOURCE_HOST ? host_leak(rank, has_run_out) : copying_leak(rank);
    if (resource == RESOURCE_WORKERS && !leak.form)
        leak = undivided_leak(growth_in(rank, COUNTER_WORKERS_PRIVATE, LEAST_IN_WORKERS, has_run_out));
    bool is_of_another =
        resource == RESOURCE_WORKERS && rank->process->info->memory_limit == PB__MEMORY_LIMIT__MEMORY_LIMIT_ADDRESSES;
    if (leak.form && leak.form != LEAK_COPIED && !is_of_another) {
        leak.limit = (uint64_t)level_at(rank, leak.growth.last_step, COUNTER_MEMORY_LIMIT);
        leak.left = minus_or_zero(leak.limit, (uint64_t)level_at(rank, leak.growth.last_step, COUNTER_MEMORY_USED));
    }
    return leak;
}
