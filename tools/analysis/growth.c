/* It goes by the *floor*: at each step, the least that the level will ever be again. What is freed later never shows
 * in that. The floor's rise is cut into equal parts, and the steps at which it passes each say how evenly it rose. */
#include "tools/analysis/growth.h"

#include <math.h>

#include "tools/analysis/figures.h"

enum {
    PARTS = 32,
    FEWEST_RISES = 5,
    FEWEST_RISES_IF_CUT_SHORT = 3,
    RISES_BEYOND_CHANCE = 10,
    FEWEST_STEPS = 20,
    MOST_LEAPS = 3,
    /* It has stopped, if it has rested for so many times as long as it used to. */
    RESTS_UNTIL_STOPPED = 3,
};

static const double LEAST_SHARE_OF_STEPS = 0.05, LEAST_SHARE_IN_LATER_HALF = 0.3, LEAST_SHARE_IN_LAST_QUARTER = 0.125,
                    LEAP_SHARE = 0.35, SWING_QUANTILE = 0.9;

levels levels_of(const struct process *process, struct step_range steps, enum counter_id counter)
{
    levels series = {0};
    STEPS_EACH (step, process, steps)
        if (step->end_ns && step->counters[counter])
            *ARRAY_PUSH(&series) =
                (struct level){process_bucket_steps(process, &step->bucket).end - 1, (double)step->counters[counter]};
    return series;
}

/* Returns how far the level commonly stands above its floor. */
static double lower_to_floor(struct level *items, size_t count)
{
    double *swings = allocate(count, sizeof *swings);
    for (size_t i = count - 1; i--;) {
        swings[i] = fmax(items[i].value - items[i + 1].value, 0);
        items[i].value -= swings[i];
    }
    double swing = quantile(swings, count, SWING_QUANTILE);
    free(swings);
    return swing;
}

/* What comes all at once, as an optimizer's state does, is no part of any growth. */
static void take_out_leaps(struct level *floor, size_t count)
{
    for (int leaps = 0; leaps < MOST_LEAPS; leaps++) {
        size_t largest = 1;
        for (size_t i = 2; i < count; i++)
            largest =
                floor[i].value - floor[i - 1].value > floor[largest].value - floor[largest - 1].value ? i : largest;
        double leap = floor[largest].value - floor[largest - 1].value;
        if (leap <= LEAP_SHARE * (floor[count - 1].value - floor[0].value))
            return;
        for (size_t i = largest; i < count; i++)
            floor[i].value -= leap;
    }
}

/* The levels at which the floor passes the parts of its rise, each only once. Returns their number. */
static size_t find_rises(const struct level *floor, size_t count, struct level rises[PARTS])
{
    double part = (floor[count - 1].value - floor[0].value) / PARTS, passed = 0;
    size_t found = 0;
    for (size_t i = 1; i < count && passed < PARTS - 1 && found < PARTS; i++) {
        double parts = trunc((floor[i].value - floor[0].value) / part);
        if (parts > passed)
            rises[found++] = floor[i];
        passed = parts;
    }
    return found;
}

static bool has_stopped(const struct level *rises, size_t count, uint32_t last_step)
{
    double rests[PARTS];
    for (size_t i = 1; i < count; i++)
        rests[i - 1] = rises[i].step - rises[i - 1].step;
    return last_step - rises[count - 1].step > RESTS_UNTIL_STOPPED * quantile(rests, count - 1, 0.5);
}

/* An allocator that keeps what its largest batch so far has needed rises a few times too, and at no regular distance.
 */
static bool is_by_chance(const struct level *rises, size_t count)
{
    uint32_t shortest = UINT32_MAX, longest = 0;
    for (size_t i = 1; i < count; i++) {
        uint32_t rest = rises[i].step - rises[i - 1].step;
        shortest = rest < shortest ? rest : shortest;
        longest = rest > longest ? rest : longest;
    }
    return count < RISES_BEYOND_CHANCE && longest > 2 * (uint64_t)shortest;
}

static double floor_at(const struct level *floor, size_t count, double step)
{
    size_t i = 0;
    while (i + 1 < count && floor[i + 1].step <= step)
        i++;
    return floor[i].value;
}

/* Without the very end, where the floor may stand too high. */
static bool rises_late(const struct level *floor, size_t count, double onset)
{
    double steps = floor[count - 1].step - onset;
    double risen = floor_at(floor, count, onset + 0.95 * steps) - floor_at(floor, count, onset + 0.7 * steps);
    return risen >= LEAST_SHARE_IN_LAST_QUARTER * (floor[count - 1].value - floor[0].value);
}

static struct growth growth_of_floor(const struct level *floor, size_t count, struct least_growth least)
{
    struct level first = floor[0], last = floor[count - 1], rises[PARTS];
    double grown = last.value - first.value;
    size_t rise_count = grown > 0 && grown >= least.amount ? find_rises(floor, count, rises) : 0;
    if (rise_count < (least.is_cut_short ? FEWEST_RISES_IF_CUT_SHORT : FEWEST_RISES) ||
        has_stopped(rises, rise_count, last.step) || (!least.is_cut_short && is_by_chance(rises, rise_count)))
        return (struct growth){0};
    /* The last value has no later one to lower it, so the last rise may be no rise of the floor. */
    const struct level *late = &rises[rise_count - 2];
    double per_step = (late->value - rises[0].value) / (late->step - rises[0].step);
    double onset = fmax(round(rises[0].step - (rises[0].value - first.value) / per_step), first.step);
    double steps = last.step - onset;
    bool is_brief = steps < FEWEST_STEPS || steps < LEAST_SHARE_OF_STEPS * (last.step - first.step);
    if ((!least.is_cut_short && (is_brief || !rises_late(floor, count, onset))) ||
        last.value - floor_at(floor, count, onset + steps / 2) < LEAST_SHARE_IN_LATER_HALF * grown)
        return (struct growth){0};
    return (struct growth){per_step, (uint32_t)onset, last.step, first.value, last.value};
}

struct growth levels_growth(const levels *series, struct least_growth least)
{
    if (series->count <= FEWEST_RISES_IF_CUT_SHORT)
        return (struct growth){0};
    size_t count = series->count;
    struct level *floor = array_copy(series->items, count, sizeof *floor);
    double swing = lower_to_floor(floor, count);
    least.amount = fmax(fmax(least.amount, least.share * floor[0].value), 2 * swing);
    take_out_leaps(floor, count);
    struct growth growth = growth_of_floor(floor, count, least);
    growth.to = series->items[count - 1].value;
    free(floor);
    return growth;
}

struct growth rank_growth(const struct rank *rank, enum counter_id counter, struct least_growth least)
{
    levels series = levels_of(rank->process, rank_steps(rank), counter);
    struct growth growth = levels_growth(&series, least);
    ARRAY_FREE(&series);
    return growth;
}
