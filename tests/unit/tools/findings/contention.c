/* Telling the job from its machine. */
#include "tests/unit/tools/findings/jobs.h"
#include "tools/findings/call_tree.h"

static const char LOG[] = "train (train.py:22) > log (train.py:8)";

/* Each line of a healthy job takes so much longer from a step on. The optimizer's growth is its own. */
static struct sketch *stretched_job(struct outline outline, enum work_state state, uint32_t from, double growth,
                                    double optimizer_growth)
{
    struct sketch *job = healthy_job(outline);
    sketch_work(job, (struct work){"train (train.py:14) > forward (model.py:30)", PHASE_FORWARD, .ms = 30 * growth,
                                   .state = state, .from = from});
    sketch_work(job,
                (struct work){"train (train.py:16)", PHASE_BACKWARD, .ms = 58 * growth, .state = state, .from = from});
    sketch_work(job, (struct work){"train (train.py:18) > update (train.py:5)", PHASE_OPTIMIZER,
                                   .ms = 10 * optimizer_growth, .state = state, .from = from});
    return job;
}

static const struct outline BESIDE_NEIGHBOUR = {.steps = 100, .cores = {2, .ranks = 0.6, .others = 1.4}};

START_TEST(a_neighbour_that_arrives_is_no_line)
{
    struct outline outline = BESIDE_NEIGHBOUR;
    outline.steps = LENGTHS[_i].steps;
    stretched_job(outline, WORK_WITHOUT_CORE, LENGTHS[_i].onset, 1, 0.1);
    ck_assert_str_eq(verdict(), phrase("contention step %u", LENGTHS[_i].onset));
    ck_assert_str_eq(found_text(0),
                     phrase("SLOWER MACHINE since step %u: 100 ms -> 189 ms.\n"
                            "Rank 0 had no core for 47 %% of the time, and no line has grown by itself.\n"
                            "Other programs kept 1.4 of its 2 cores busy.\n",
                            LENGTHS[_i].onset));
    ck_assert_str_eq(evidence(0, "taken_by"), "others");
}
END_TEST

START_TEST(a_cost_that_a_neighbour_stretches_has_not_begun_then)
{
    struct sketch *job = stretched_job(BESIDE_NEIGHBOUR, WORK_WITHOUT_CORE, 21, 2, 2);
    sketch_work(job, (struct work){LOG, PHASE_LOGGING, .ms = 50});
    sketch_work(job, (struct work){LOG, PHASE_LOGGING, .ms = 100, .state = WORK_WITHOUT_CORE, .from = 21});
    ck_assert_str_eq(verdict(), "overhead rank 0 log train.py:8; contention step 21");
}
END_TEST

START_TEST(a_window_that_lacks_its_step_is_no_measure_of_a_usual_one)
{
    healthy_job((struct outline){.steps = 6, .ends_first_step_late = true});
    struct call_tree tree =
        call_tree_of(sketch_read((struct selection){0})->ranks.items->process, (struct step_range){1, 6});
    double *times = call_tree_times(&tree, NULL, CLOCK_OF_HOST);
    ck_assert_double_eq_tol(amounts_sum(&tree, times) / tree.steps, 100e6, 1e6);
    free(times);
    call_tree_free(&tree);
}
END_TEST

START_TEST(a_neighbour_with_a_period_is_no_extra_work)
{
    sketch_work(healthy_job(BESIDE_NEIGHBOUR), (struct work){"train (train.py:16)", PHASE_BACKWARD, .ms = 600,
                                                             .state = WORK_WITHOUT_CORE, .from = 7, .every = 7});
    ck_assert_str_eq(verdict(), "contention");
}
END_TEST

START_TEST(code_that_slows_alike_is_the_machine_though_it_had_a_core)
{
    stretched_job((struct outline){.steps = 100}, WORK_RUNNING, 41, 0.8, 0.5);
    ck_assert_str_eq(verdict(), "contention step 41");
    ck_assert(!found(0)->advice && !found(0)->is_aside);
}
END_TEST

START_TEST(passes_that_slow_beside_an_unchanged_optimizer_are_the_jobs)
{
    stretched_job((struct outline){.steps = 100}, WORK_RUNNING, 41, 2, 0.01);
    ck_assert_str_eq(verdict(), "slowdown step 41");
    ck_assert_ptr_nonnull(strstr(found(0)->advice, "batches"));
}
END_TEST

START_TEST(a_fault_is_named_beside_a_neighbour)
{
    sketch_work(stretched_job(BESIDE_NEIGHBOUR, WORK_WITHOUT_CORE, _i ? 41 : 0, 1, 1),
                (struct work){LOG, PHASE_OTHER, .ms = 90, .from = 41});
    ck_assert_str_eq(verdict(), "slowdown rank 0 step 41 log train.py:8; contention");
}
END_TEST

START_TEST(a_neighbour_hides_no_smaller_change_at_another_step)
{
    sketch_work(stretched_job(BESIDE_NEIGHBOUR, WORK_WITHOUT_CORE, 20, 2, 2),
                (struct work){LOG, PHASE_OTHER, .ms = 70, .state = WORK_ASLEEP, .from = 61});
    ck_assert_str_eq(verdict(), "overhead rank 0 step 61 log train.py:8; contention step 20");
}
END_TEST

START_TEST(spikes_that_fall_on_one_side_do_not_explain_a_neighbour)
{
    sketch_work(stretched_job(BESIDE_NEIGHBOUR, WORK_WITHOUT_CORE, 12, 1, 1),
                (struct work){LOG, PHASE_OTHER, .ms = 2000, .state = WORK_ASLEEP, .from = 20, .every = 20});
    ck_assert_str_eq(verdict(), "overhead rank 0 log train.py:8; contention step 12");
}
END_TEST

START_TEST(the_jobs_own_threads_are_a_fault_and_its_ranks_an_aside)
{
    stretched_job((struct outline){.ranks = 2, .steps = 100, .cores = {2, .ranks = 1, .helpers = 0.95}},
                  WORK_WITHOUT_CORE, 0, 1, 1);
    ck_assert_str_eq(verdict(), "contention");
    ck_assert(!found(0)->is_aside && strstr(found(0)->advice, "OMP_NUM_THREADS"));
    ck_assert_str_eq(evidence(0, "taken_by"), "own_threads");
    stretched_job((struct outline){.ranks = 2, .steps = 100, .cores = {2, .ranks = 0.7, .helpers = 0.7, .others = 0.6}},
                  WORK_WITHOUT_CORE, 0, 2, 2);
    ck_assert_str_eq(verdict(), "contention");
    ck_assert_str_eq(evidence(0, "taken_by"), "own_threads");
    stretched_job((struct outline){.ranks = 4, .steps = 100, .cores = {2, .ranks = 1.9, .helpers = 0.05}},
                  WORK_WITHOUT_CORE, 0, 1, 1);
    ck_assert_str_eq(verdict(), "contention");
    ck_assert(found(0)->is_aside);
    ck_assert_str_eq(evidence(0, "taken_by"), "own_ranks");
    stretched_job((struct outline){.steps = 100, .cores = {64, .ranks = 0.5, .others = 12}}, WORK_WITHOUT_CORE, 0, 1,
                  1);
    ck_assert_str_eq(verdict(), "contention");
    ck_assert_str_eq(evidence(0, "taken_by"), "limit");
}
END_TEST

TEST_GROUP(contention)
{
    ADD_FOR_EACH_LENGTH(tests, a_neighbour_that_arrives_is_no_line);
    tcase_add_test(tests, a_cost_that_a_neighbour_stretches_has_not_begun_then);
    tcase_add_test(tests, a_window_that_lacks_its_step_is_no_measure_of_a_usual_one);
    tcase_add_test(tests, a_neighbour_with_a_period_is_no_extra_work);
    tcase_add_test(tests, code_that_slows_alike_is_the_machine_though_it_had_a_core);
    tcase_add_test(tests, passes_that_slow_beside_an_unchanged_optimizer_are_the_jobs);
    tcase_add_loop_test(tests, a_fault_is_named_beside_a_neighbour, 0, 2);
    tcase_add_test(tests, a_neighbour_hides_no_smaller_change_at_another_step);
    tcase_add_test(tests, spikes_that_fall_on_one_side_do_not_explain_a_neighbour);
    tcase_add_test(tests, the_jobs_own_threads_are_a_fault_and_its_ranks_an_aside);
}
