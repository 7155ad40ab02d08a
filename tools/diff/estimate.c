#include "tools/diff/estimate.h"

#include <math.h>

/* Slow swings make neighbouring blocks alike too. With so few, that can be measured only roughly. */
static const double MOST_CORRELATION = 0.6;

struct estimate estimate_per_step(const double *sums, const double *steps)
{
    double block_sums[BLOCKS + 1] = {0}, block_steps[BLOCKS] = {0}, all_sums = 0, all_steps = 0;
    struct estimate estimate = {0};
    for (size_t i = 0; i < BLOCKS; i++) {
        block_sums[estimate.blocks] += sums[i];
        if (steps[i] > 0)
            block_steps[estimate.blocks++] = steps[i];
        all_sums += sums[i];
        all_steps += steps[i];
    }
    if (!estimate.blocks)
        return estimate;
    block_sums[estimate.blocks - 1] += block_sums[estimate.blocks];
    estimate.lowest = estimate.highest = estimate.mean = all_sums / all_steps;

    double squares = 0, products = 0, previous = 0, count = (double)estimate.blocks;
    for (size_t i = 0; i < estimate.blocks; i++) {
        double residual = (block_sums[i] - estimate.mean * block_steps[i]) / sqrt(block_steps[i]);
        squares += residual * residual;
        products += residual * previous;
        previous = residual;
        estimate.lowest = fmin(estimate.lowest, block_sums[i] / block_steps[i]);
        estimate.highest = fmax(estimate.highest, block_sums[i] / block_steps[i]);
    }
    /* In a short series the correlation reads too low, by about one over its length. */
    double correlation = squares > 0 ? fmin(fmax(products / squares + 1 / count, 0), MOST_CORRELATION) : 0;
    estimate.variance = squares / fmax(count - 1, 1) / all_steps * (1 + correlation) / (1 - correlation);
    return estimate;
}

struct estimate estimate_scaled(struct estimate estimate, double factor)
{
    return (struct estimate){estimate.mean * factor, estimate.variance * factor * factor, estimate.lowest * factor,
                             estimate.highest * factor, estimate.blocks};
}

static double welch_margin(struct estimate a, struct estimate b)
{
    static const double STUDENT_99[2 * BLOCKS - 2] = {63.66, 9.92, 5.84, 4.60, 4.03, 3.71, 3.50,
                                                      3.36,  3.25, 3.17, 3.11, 3.05, 3.01, 2.98};
    double variance = a.variance + b.variance;
    if (!(variance > 0))
        return 0;
    double freedom = 1 / (pow(a.variance / variance, 2) / (double)(a.blocks - 1) +
                          pow(b.variance / variance, 2) / (double)(b.blocks - 1));
    return STUDENT_99[(size_t)fmin(fmax(freedom + 0.01, 1), 2 * BLOCKS - 2) - 1] * sqrt(variance);
}

/* On a restless machine a cost's scatter grows with its size, and Welch's interval would doubt even a new function that
 * runs in every step. So it is enough that each block of one side is more than twice any block of the other. */
double estimate_margin(struct estimate a, struct estimate b)
{
    struct estimate larger = a.mean > b.mean ? a : b, smaller = a.mean > b.mean ? b : a;
    return fmin(welch_margin(a, b), larger.mean - larger.lowest + 2 * smaller.highest - smaller.mean);
}
