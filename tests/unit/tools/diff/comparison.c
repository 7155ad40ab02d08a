#include "tools/diff/comparison.h"

#include <math.h>

#include "tests/support/sketch/reading.h"
#include "tests/unit/unit.h"
#include "tools/text/terminal.h"

/* Steps of `ms` in eight layers, which are in turn slower and faster by `uneven`, as a share. */
static struct sketch *job_with_layers(double ms, double uneven)
{
    struct sketch *job = sketch_job((struct outline){.steps = 200});
    for (int line = 1; line <= 8; line++)
        sketch_work(job, (struct work){phrase("train (train.py:14) > layer%d (torch/nn/layers.py:%d)", line, line),
                                       PHASE_FORWARD, .ms = ms / 8 * (line % 2 ? 1 + uneven : 1 - uneven)});
    return job;
}

/* The second job calls a new function for 10 ms, on a machine so uneven that no change of the step proves anything by
 * itself, and nor does the time that the layers save. */
static const struct comparison *compared_with_saving(double saved_ms)
{
    job_with_layers(100, 0);
    const struct job *before = sketch_read((struct selection){0});
    sketch_work(job_with_layers(100 - saved_ms, 0.1), (struct work){"check (train.py:3)", PHASE_OTHER, .ms = 10});
    return comparison_new(before, sketch_read((struct selection){0}), (struct tolerance){NAN, 0.5});
}

START_TEST(a_new_function_that_explains_the_change_makes_a_step_slower)
{
    const struct comparison *comparison = compared_with_saving(0);
    ck_assert_int_eq(comparison->verdict, VERDICT_SLOWER);
    ck_assert_str_eq(comparison->cause->item->name, "check");
    ck_assert_double_eq_tol(comparison->step.excess_ns, 10e6, 0.2e6);
}
END_TEST

START_TEST(one_that_explains_more_than_all_of_it_does_too)
{
    const struct comparison *comparison = compared_with_saving(5);
    ck_assert_int_eq(comparison->verdict, VERDICT_SLOWER);
    ck_assert_str_eq(comparison->cause->item->name, "check");
    ck_assert_double_eq_tol(comparison->step.excess_ns, 5e6, 0.2e6);
}
END_TEST

START_TEST(one_that_leaves_the_step_as_long_does_not)
{
    ck_assert_int_eq(compared_with_saving(10)->verdict, VERDICT_UNCHANGED);
}
END_TEST

/* From the step in which it is shed, the time of `wrap` is its caller's. */
static struct sketch *job_that_sheds(uint32_t step, double uneven)
{
    struct sketch *job = job_with_layers(100, uneven);
    const char *caller = "train (train.py:15) > fill (python/textwrap.py:5)";
    sketch_work(job, (struct work){caller, PHASE_OTHER, .ms = 1});
    sketch_work(job,
                (struct work){phrase("%s > ~wrap (python/textwrap.py:9)", caller), PHASE_OTHER, .ms = 40, .to = step});
    sketch_work(job, (struct work){caller, PHASE_OTHER, .ms = 40, .from = step});
    return job;
}

START_TEST(a_function_that_is_shed_sooner_has_saved_nothing)
{
    job_that_sheds(80, 0);
    const struct job *before = sketch_read((struct selection){0});
    sketch_work(job_that_sheds(1, 0.1), (struct work){"check (train.py:3)", PHASE_OTHER, .ms = 10});
    const struct comparison *comparison =
        comparison_new(before, sketch_read((struct selection){0}), (struct tolerance){NAN, 0.5});
    ck_assert_int_eq(comparison->verdict, VERDICT_SLOWER);
    ck_assert_str_eq(comparison->cause->item->name, "check");
    ck_assert_double_eq_tol(comparison->edited_ns, 10e6, 0.5e6);
}
END_TEST

START_TEST(a_function_that_only_one_run_has_shed_is_no_new_work)
{
    struct sketch *job = job_with_layers(100, 0);
    sketch_work(job, (struct work){"train (train.py:15) > fill (python/textwrap.py:5)", PHASE_OTHER, .ms = 40});
    sketch_work(job, (struct work){"train (train.py:15) > fill (python/textwrap.py:5) > ~wrap (python/textwrap.py:9)",
                                   PHASE_OTHER, .ms = 5, .to = 2});
    sketch_work(job,
                (struct work){"train (train.py:15) > fill (python/textwrap.py:5)", PHASE_OTHER, .ms = 5, .from = 2});
    const struct job *before = sketch_read((struct selection){0});
    job = job_with_layers(100, 0.1);
    sketch_work(job, (struct work){"train (train.py:15) > fill (python/textwrap.py:5)", PHASE_OTHER, .ms = 40});
    sketch_work(job, (struct work){"train (train.py:15) > fill (python/textwrap.py:5) > wrap (python/textwrap.py:9)",
                                   PHASE_OTHER, .ms = 5});
    const struct job *after = sketch_read((struct selection){0});
    const struct comparison *comparison =
        comparison_new(_i ? after : before, _i ? before : after, (struct tolerance){NAN, 0.5});
    ck_assert_double_eq_tol(comparison->edited_ns, 0, 0.5e6);
}
END_TEST

TEST_GROUP(comparison)
{
    tcase_add_loop_test(tests, a_function_that_only_one_run_has_shed_is_no_new_work, 0, 2);
    tcase_add_test(tests, a_function_that_is_shed_sooner_has_saved_nothing);
    tcase_add_test(tests, a_new_function_that_explains_the_change_makes_a_step_slower);
    tcase_add_test(tests, one_that_explains_more_than_all_of_it_does_too);
    tcase_add_test(tests, one_that_leaves_the_step_as_long_does_not);
}
