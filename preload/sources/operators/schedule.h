/* Which turns of the loop are deep. That goes by counts alone, so it is the same on all ranks. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    /* By then an optimizer has its state, and DDP has rebuilt its buckets. */
    FIRST_DEEP_TURN = 2,
    /* A deep turn of small operators takes up to twice as long. A prime keeps clear of the job's own periods. */
    SHORTEST_GAP = 199,
    /* Gaps grow with the loop's age, so that what is stored of deep steps grows only with its logarithm. */
    GAPS_PER_AGE = 8,
    /* Of a sweep of short trainings, not every one can have its early turn. */
    FREE_EARLY_TURNS = 8,
};

struct schedule {
    uint64_t turns_since_deep;
    unsigned early_turns;
};

/* For each turn as it begins. `turn` counts from 0 in each loop, and `period` is as in the settings. */
static inline bool schedule_takes(struct schedule *schedule, uint64_t turn, uint32_t period)
{
    if (period)
        return period == 1 || (turn >= FIRST_DEEP_TURN && (turn - FIRST_DEEP_TURN) % period == 0);
    uint64_t gap = ++schedule->turns_since_deep;
    bool is_early = turn == FIRST_DEEP_TURN && schedule->early_turns < FREE_EARLY_TURNS;
    if (!is_early && (turn < FIRST_DEEP_TURN || gap < SHORTEST_GAP || gap < turn / GAPS_PER_AGE))
        return false;
    schedule->early_turns += is_early;
    schedule->turns_since_deep = 0;
    return true;
}
