/* Which parts belong to one attempt. A scheduler's job may run other Pythons before and after the training, each under
 * a collector of its own. Those are no attempts, and must not hide the one that is. */
#include "collector/store/run.h"

static void mark_errands(struct run *run)
{
    bool has_training = false;
    ARRAY_EACH (part, &run->parts)
        (*part)->is_errand = (*part)->info->closed;
    ARRAY_EACH (slot, &run->processes) {
        const Pb__Process *info = (*slot)->info;
        bool trains = process_does_work(*slot) || info->status->has_group_rank;
        bool ended_well =
            info->ending == PB__ENDING__ENDING_EXEC || (info->ending == PB__ENDING__ENDING_EXIT && !info->code);
        has_training |= trains;
        (*slot)->part->is_errand &= ended_well && !trains;
    }
    ARRAY_EACH (part, &run->parts)
        (*part)->is_errand &= has_training;
}

/* An errand goes with its host's next attempt, or else with the last. */
void run_number_attempts(struct run *run)
{
    mark_errands(run);
    uint32_t age = 0;
    bool attempt_began = false;
    for (size_t i = run->parts.count; i-- > 0;) {
        struct part *part = run->parts.items[i];
        if (i + 1 < run->parts.count && run->parts.items[i + 1]->host != part->host)
            age = attempt_began = 0;
        if (!part->is_errand) {
            age += attempt_began;
            attempt_began = !part->info->continues;
        }
        part->age = age;
    }
}
