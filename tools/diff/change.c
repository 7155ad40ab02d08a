/* Whether one cost has changed: a step's, a phase's or an item's. */
#include <math.h>

#include "tools/diff/comparison.h"

/* As a share of an item whose windows are too few to show its scatter. */
static const double UNMEASURED_NOISE = 0.25;

/* Threads that spin for each other suffer far more from a neighbour than its share of the cores: by this power of what
 * it leaves them, and this many times at most. */
static const double CROWDING_POWER = 3, MOST_CROWDING = 50;

/* What other programs may have added to one side's cost, over what is allowed for. `clear_ns` is the other side's. */
static double crowding_doubt_ns(const struct comparison *all, const struct sample *side, double clear_ns)
{
    const struct conditions *conditions = &side->conditions;
    if (all->tolerance.drift == 0)
        return 0;
    double step_ns = blocks_sum(side->step_ns) / fmax(blocks_sum(side->steps), 1);
    double factor = fmin(pow(1 - conditions->most_lost_share, -CROWDING_POWER), MOST_CROWDING);
    return fmin(conditions->most_lost_share * step_ns, (factor - 1) * clear_ns);
}

/* Whether a change lies beyond its noise, and beyond all that the machine may have done. */
static bool outdoes_machine(const struct comparison *all, const struct change *change, struct pace pace)
{
    bool is_on_host = !change->item || !item_is_on_gpu(change->item);
    double most_ns = change->before_ns * pace.most, least_ns = change->before_ns * pace.least;
    if (is_on_host) {
        /* A rank may sleep for a peer or a thread that has no core. A worker sleeps for its files. */
        bool is_workers = change->item && change->item->kind == ITEM_WORKER_FUNCTION;
        double exposed_ns = change->after_ns * (is_workers ? 1 - item_asleep_share(change->item) : 1);
        most_ns += fmin(crowding_doubt_ns(all, &all->after, most_ns), exposed_ns);
        least_ns -= pace.least * crowding_doubt_ns(all, &all->before, change->after_ns / pace.least);
    }
    return change->after_ns > most_ns + change->noise_ns || change->after_ns < least_ns - change->noise_ns;
}

/* A change is real if it lies beyond the noise both as measured and after allowing for the machine. So neither work
 * that followed the machine's pace has changed, nor work that ignored it. An item is held against the unchanged ones.
 * The step and its phases hold those too, and have only the machine to be held against. */
struct change change_judge(const struct comparison *all, const struct item *item, struct estimate before,
                           struct estimate after, struct pace pace)
{
    double expected_ns = before.mean * pace.factor, least_ns = LEAST_CHANGE * all->expected_step_ns;
    struct change change = {item, before.mean, after.mean, .excess_ns = after.mean - expected_ns};
    double plain_ns = after.mean - before.mean;
    double margin_ns = before.blocks < FEWEST_BLOCKS || after.blocks < FEWEST_BLOCKS
                           ? UNMEASURED_NOISE * fmax(expected_ns, after.mean)
                           : estimate_margin(estimate_scaled(before, pace.factor), after);
    /* However unevenly a function's cost falls, chance does not make it come or go. */
    if (item && (before.mean == 0 || after.mean == 0) && item_outlasts_start(item))
        margin_ns = fmin(margin_ns, UNMEASURED_NOISE * fmin(fabs(change.excess_ns), fabs(plain_ns)));
    change.noise_ns = fmax(hypot(margin_ns, item ? pace.spread * fmin(expected_ns, after.mean) : 0), least_ns);
    if (item) {
        pace.least = fmin(pace.factor, pace.unchanged);
        pace.most = fmax(pace.factor, pace.unchanged);
    }
    change.is_real = outdoes_machine(all, &change, pace) && plain_ns * change.excess_ns > 0 &&
                     fabs(plain_ns) > fmax(margin_ns, least_ns);
    return change;
}
