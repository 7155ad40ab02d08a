/* How the machine's speed differed. No run can show that alone, but an edit leaves most of a program as it was, so the
 * functions that are called as often as before serve as a control. Their median says how much slower the machine was,
 * and their scatter says how unevenly that hit them. */
#include <math.h>

#include "tools/analysis/figures.h"
#include "tools/diff/comparison.h"

enum {
    FEWEST_CONTROLS = 5,
    MOST_CONTROLS = 40
};
static const double LEAST_SPREAD = 0.01, SPREAD_WITHOUT_CONTROLS = 0.03, MOST_GPU_DRIFT = 0.1;
/* A median deviation, as the reach of 99 % of a normal distribution. */
static const double DEVIATIONS_IN_SPREAD = 1.4826 * 2.576;

struct control {
    const struct item *items[2]; /* before and after */
    double cost, log_ratio;
};

typedef ARRAY(struct control) controls;

bool is_communication(const struct item *item)
{
    return item->kind == ITEM_KERNEL && strstr(item->name, "nccl");
}

static int compare_costs(const void *a, const void *b)
{
    return COMPARE(((const struct control *)b)->cost, ((const struct control *)a)->cost);
}

static double calls_per_step(const struct sample *sample, const struct item *item)
{
    return item->calls / fmax(blocks_sum(item->kind == ITEM_KERNEL ? sample->gpu_steps : sample->window_steps), 1);
}

bool is_called_as_often(const struct sample *before, const struct item *old, const struct sample *after,
                        const struct item *new)
{
    if (!old || !new)
        return false;
    double old_calls = calls_per_step(before, old);
    return fabs(calls_per_step(after, new) - old_calls) <= 0.1 * old_calls;
}

static controls find_controls(const struct sample *before, const struct sample *after, enum item_kind kind)
{
    controls list = {0};
    for (const struct item *old = before->items; old; old = old->hh.next) {
        const struct item *new = old->kind == kind && !is_communication(old) ? sample_find(after, old) : NULL;
        if (!is_called_as_often(before, old, after, new) || calls_per_step(before, old) < 0.5)
            continue;
        double old_ns = blocks_sum(old->ns), new_ns = blocks_sum(new->ns);
        if (old_ns > 0 && new_ns > 0)
            *ARRAY_PUSH(&list) =
                (struct control){{old, new}, old_ns * new_ns, log(new_ns / new->calls / (old_ns / old->calls))};
    }
    ARRAY_SORT(&list, compare_costs);
    list.count = list.count < MOST_CONTROLS ? list.count : MOST_CONTROLS;
    return list;
}

static struct pace find_pace(controls list, double most_drift)
{
    double values[MOST_CONTROLS], reach = log1p(most_drift);
    size_t count = list.count;
    for (size_t i = 0; i < count; i++)
        values[i] = list.items[i].log_ratio;
    if (count < FEWEST_CONTROLS)
        return (struct pace){1, fmin(SPREAD_WITHOUT_CONTROLS, fmax(most_drift, LEAST_SPREAD))};
    double median = quantile(values, count, 0.5);
    for (size_t i = 0; i < count; i++)
        values[i] = fabs(values[i] - median);
    double spread = fmin(expm1(DEVIATIONS_IN_SPREAD * quantile(values, count, 0.5)), most_drift);
    return (struct pace){exp(fmin(fmax(median, -reach), reach)), fmax(spread, LEAST_SPREAD)};
}

/* The same within one run, from block to block. The swings sum to nothing, so that means stay as they were measured. */
static void find_swings(struct sample *sample, controls list, int side)
{
    double paces[BLOCKS] = {0}, values[MOST_CONTROLS], steps = blocks_sum(sample->window_steps), sum = 0;
    for (size_t block = 0; block < BLOCKS; block++) {
        if (!sample->window_steps[block])
            continue;
        for (size_t i = 0; i < list.count; i++)
            values[i] = list.items[i].items[side]->ns[block] / blocks_sum(list.items[i].items[side]->ns);
        sum += paces[block] = fmax(quantile(values, list.count, 0.5), 0.1 * sample->window_steps[block] / steps);
    }
    for (size_t block = 0; block < BLOCKS; block++)
        sample->swings[block] = paces[block] > 0 ? paces[block] / sum * steps / sample->window_steps[block] - 1 : 0;
}

struct pace pace_of_host(struct sample *before, struct sample *after, double most_drift)
{
    /* Time spent waiting for a core was measured, and may come on top. */
    double crowding = fmax(1 - before->starved_share, 0.01) / fmax(1 - after->starved_share, 0.01);
    double reach = most_drift > 0 ? (1 + most_drift) * fmax(crowding, 1 / crowding) - 1 : 0;
    controls list = find_controls(before, after, ITEM_FRAME);
    struct pace pace = find_pace(list, reach);
    /* Where the pace was held to the limit, the machine's swings remain part of the noise. */
    if (list.count >= FEWEST_CONTROLS && fabs(log(pace.factor)) < 0.99 * log1p(reach)) {
        find_swings(before, list, 0);
        find_swings(after, list, 1);
    }
    ARRAY_FREE(&list);
    return pace;
}

/* Nobody else shares a GPU, and only its clock varies. */
struct pace pace_of_gpu(const struct sample *before, const struct sample *after, double most_drift)
{
    controls list = find_controls(before, after, ITEM_KERNEL);
    struct pace pace = find_pace(list, fmin(most_drift, MOST_GPU_DRIFT));
    ARRAY_FREE(&list);
    return pace;
}
