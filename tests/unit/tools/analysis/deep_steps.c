/* Steps of 100 ms, of which some take 80 ms more for being deep. */
#include "tests/support/sketch/reading.h"
#include "tests/unit/unit.h"
#include "tools/analysis/account.h"
#include "tools/analysis/figures.h"

static const struct selection ALL = {0};

static struct sketch *job_of(struct outline outline, uint32_t every)
{
    struct sketch *job = sketch_job(outline);
    sketch_work(job, (struct work){"train (train.py:12)", PHASE_BACKWARD, .ms = 100});
    sketch_work(job, (struct work){"train (train.py:12)", PHASE_BACKWARD, .ms = 80, .gpu_idle_ms = 80, .every = every,
                                   .makes_deep = true});
    return job;
}

START_TEST(they_are_in_the_counts_and_the_account_and_in_no_figure)
{
    job_of((struct outline){.ranks = 2, .steps = 100, .has_gpu = _i, .transfer_ms = 1}, 4);
    ck_assert_str_eq(verdict(), "");
    const struct job *job = sketch_read(ALL);
    struct rank_figures figures = rank_figures(job, job->ranks.items);
    ck_assert_uint_eq(figures.steps, 99);
    ck_assert_double_eq_tol(figures.mean_ns, 101e6, 1e6);
    ck_assert_double_eq_tol(figures.p99_ns, 101e6, 2e6);
    ck_assert_int_eq(figures.gpu_in_steps.idle_ns, 0);
    ck_assert_double_eq_tol(account_of_job(job).ns[ACTIVITY_TRAINING], 100 * 100e6 + 25 * 80e6, 30e6);
}

START_TEST(where_all_are_deep_that_is_what_a_step_is)
{
    job_of((struct outline){.ranks = 1, .steps = 100}, 1);
    const struct job *job = sketch_read(ALL);
    ck_assert_double_eq_tol(rank_figures(job, job->ranks.items).mean_ns, 180e6, 1e6);
}

START_TEST(what_a_deep_step_does_outside_the_model_stays)
{
    struct sketch *sketch = job_of((struct outline){.ranks = 1, .steps = 101}, 10);
    sketch_work(sketch, (struct work){"save (train.py:30)", PHASE_CHECKPOINT, .ms = 300, .every = 10});
    sketch_work(sketch, (struct work){"plot (train.py:40)", PHASE_OTHER, .ms = 200, .every = 10});
    const struct job *job = sketch_read(ALL);
    ck_assert_double_eq_tol(rank_figures(job, job->ranks.items).mean_ns, 150e6, 1e6);
}

START_TEST(a_neighbours_accident_is_not_copied)
{
    struct sketch *sketch = job_of((struct outline){.ranks = 1, .steps = 21}, 15);
    sketch_work(sketch, (struct work){"train (train.py:12)", PHASE_BACKWARD, .ms = 400, .from = 16, .to = 17});
    const struct job *job = sketch_read(ALL);
    ck_assert_double_eq_tol(rank_figures(job, job->ranks.items).mean_ns, 120e6, 1e6);
}

TEST_GROUP(deep_steps)
{
    tcase_add_loop_test(tests, they_are_in_the_counts_and_the_account_and_in_no_figure, 0, 2);
    tcase_add_test(tests, a_neighbours_accident_is_not_copied);
    tcase_add_test(tests, where_all_are_deep_that_is_what_a_step_is);
    tcase_add_test(tests, what_a_deep_step_does_outside_the_model_stays);
}
