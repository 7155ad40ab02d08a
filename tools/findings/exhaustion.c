#include "tools/findings/exhaustion.h"

#include "collector/format/shortage.h"
#include "tools/analysis/death.h"
#include "tools/analysis/fate.h"
#include "tools/findings/holders.h"

static const double NEARLY_ALL = 0.95, LEAST_UNUSED_SHARE = 0.1;

/* Where the collector went with the job, nobody was left to ask the kernel. */
static bool was_killed_at_limit(const struct process *process, const struct rank *rank)
{
    size_t steps = rank->process->steps.count;
    struct step last = steps ? process_step(rank->process, steps - 1) : (struct step){0};
    double limit = (double)last.counters[COUNTER_MEMORY_LIMIT];
    return process->info->was_oom_killed ||
           (process_was_killed_with_collector(process) && limit > 0 &&
            rank->process->info->memory_limit != PB__MEMORY_LIMIT__MEMORY_LIMIT_ADDRESSES &&
            (double)last.counters[COUNTER_MEMORY_USED] >= NEARLY_ALL * limit);
}

static const Pb__MemoryPool *failed_pool(const struct process *process, bool of_device)
{
    const Pb__MemoryPool *latest = NULL;
    for (size_t i = 0; i < process->info->n_memory_pools; i++) {
        const Pb__MemoryPool *pool = process->info->memory_pools[i];
        const Pb__MemoryMoment *moment = pool_moment(pool, AT_LAST);
        if ((pool->has_device != 0) == of_device && moment->has_run_out && moment->time_ns <= process_end_ns(process) &&
            moment->time_ns >= pool_moment(latest, AT_LAST)->time_ns)
            latest = pool;
    }
    return latest;
}

struct exhaustion job_exhaustion(const struct job *job)
{
    struct death death = job->state == JOB_DIED ? job_find_death(job) : (struct death){0};
    if (!death.rank || (death.manner != DEATH_FAILED && death.manner != DEATH_UNSEEN))
        return (struct exhaustion){0};
    const struct process *own = death.rank->process;
    /* When a worker is killed, its rank goes on to free what it held. */
    if (was_killed_at_limit(death.process, death.rank))
        return death.process == own ? (struct exhaustion){death.rank, RESOURCE_HOST, true, process_pool(own, false)}
                                    : (struct exhaustion){death.rank, RESOURCE_WORKERS, true, NULL};
    const Pb__Exception *exception = death.process == own ? fatal_exception(own) : NULL;
    enum shortage shortage = exception ? shortage_in(exception->text, strlen(exception->text)) : SHORTAGE_NONE;
    if (!shortage)
        return (struct exhaustion){0};
    if (shortage == SHORTAGE_DESCRIPTORS)
        return (struct exhaustion){death.rank, RESOURCE_DESCRIPTORS, false, NULL};
    if (strstr(exception->text, "in DataLoader worker"))
        return (struct exhaustion){death.rank, RESOURCE_WORKERS, false, NULL};
    bool is_on_device = shortage == SHORTAGE_DEVICE_MEMORY;
    return (struct exhaustion){death.rank, is_on_device ? RESOURCE_DEVICE : RESOURCE_HOST, false,
                               failed_pool(own, is_on_device)};
}

bool moment_is_fragmented(const Pb__MemoryMoment *moment)
{
    uint64_t unused = minus_or_zero(moment->reserved_bytes, moment->bytes);
    return moment->requested_bytes && unused >= moment->requested_bytes &&
           (double)unused >= LEAST_UNUSED_SHARE * (double)moment->reserved_bytes;
}
