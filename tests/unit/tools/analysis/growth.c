/* What keeps growing, and what only looks so. Levels are in MiB. */
#include "tools/analysis/growth.h"

#include <math.h>

#include "tests/unit/unit.h"

static struct random noise;
static uint32_t step_total;

static struct growth growth_of(double (*level)(uint32_t step), uint32_t steps, bool is_cut_short)
{
    levels series = {0};
    step_total = steps;
    for (uint32_t step = 1; step < steps; step++)
        *ARRAY_PUSH(&series) = (struct level){step, 500 + level(step)};
    struct growth growth = levels_growth(&series, (struct least_growth){64, 0.1, is_cut_short});
    ARRAY_FREE(&series);
    return growth;
}

static double steady(uint32_t step)
{
    return 8.0 * step;
}

static double late(uint32_t step)
{
    return 2 * fmax(step - 700.0, 0);
}

static double by_epoch(uint32_t step)
{
    return 100 * floor(step / 50.0);
}

static double beside_a_leap(uint32_t step)
{
    return step + (step > 300 ? 9000 : 0);
}

static double under_swings(uint32_t step)
{
    return 2.0 * step + (double)random_below(&noise, 400);
}

START_TEST(a_leak_has_its_rate_and_its_first_step)
{
    struct growth growth = growth_of(steady, 30, false);
    ck_assert(growth.per_step == 8 && growth.first_step == 1 && growth.to == 500 + 8 * 29);
    growth = growth_of(late, 1000, false);
    ck_assert(growth.per_step == 2 && growth.first_step == 700);
    ck_assert_double_eq_tol(growth_of(by_epoch, 420, false).per_step, 2, 0.01);
    ck_assert_double_eq_tol(growth_of(beside_a_leap, 1000, false).per_step, 1, 0.01);
}

START_TEST(a_leak_shows_under_what_comes_and_goes)
{
    noise = random_from(_i);
    ck_assert_double_eq_tol(growth_of(under_swings, 1000, false).per_step, 2, 0.3);
}

START_TEST(a_few_steps_are_enough_only_if_memory_ran_out)
{
    ck_assert(!growth_of(steady, 15, false).per_step);
    ck_assert(growth_of(steady, 15, true).per_step == 8);
}

static double filled_cache(uint32_t step)
{
    return 8 * fmin(step, 0.8 * step_total);
}

static double filled_under_swings(uint32_t step)
{
    return 150 * fmin(1.5 * step / step_total, 1) + (double)random_below(&noise, 20);
}

static double cache_of_random_draws(uint32_t step)
{
    return 4000 * (1 - exp(-3.0 * step / step_total));
}

static double warming_allocator(uint32_t step)
{
    return 100 * log(step);
}

static double three_leaps(uint32_t step)
{
    return 1000 * floor(3.5 * step / step_total);
}

static double cleared_each_epoch(uint32_t step)
{
    return 10.0 * (step % (step_total / 2 + 1));
}

static double only_swings(uint32_t step)
{
    return step + 1 == step_total ? 4000 : (double)random_below(&noise, 4000);
}

static double largest_batch_so_far(uint32_t step)
{
    static double largest;
    largest = fmax(step == 1 ? 0 : largest, (double)random_below(&noise, 4000));
    return largest;
}

START_TEST(what_fills_or_comes_and_goes_is_no_leak)
{
    double (*const healthy[])(uint32_t) = {filled_cache,         cache_of_random_draws, warming_allocator,
                                           three_leaps,          cleared_each_epoch,    only_swings,
                                           largest_batch_so_far, filled_under_swings};
    noise = random_from(_i);
    uint32_t steps = 40 + (uint32_t)random_below(&noise, _i % 2 ? 100 : 2000);
    for (size_t i = 0; i < sizeof healthy / sizeof *healthy; i++)
        ck_assert_msg(!growth_of(healthy[i], steps, false).per_step, "number %zu grows in %u steps", i, steps);
}

TEST_GROUP(growth)
{
    tcase_add_test(tests, a_leak_has_its_rate_and_its_first_step);
    tcase_add_loop_test(tests, a_leak_shows_under_what_comes_and_goes, 0, 5);
    tcase_add_test(tests, a_few_steps_are_enough_only_if_memory_ran_out);
    tcase_add_loop_test(tests, what_fills_or_comes_and_goes_is_no_leak, 0, 30);
}
