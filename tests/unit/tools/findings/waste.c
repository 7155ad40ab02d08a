/* Time outside the model's work, and how it is followed to its source. */
#include "tests/unit/tools/findings/jobs.h"

#include "proto/fields.h"

static const char LOG[] = "train (train.py:22) > log (train.py:8)",
                  SAVE[] = "train (train.py:24) > save (train.py:3) > save (torch/serialization.py:900)",
                  WAIT[] = "train (train.py:11) > Queue.get (python/queue.py:171) > wait (python/threading.py:355)";

static struct sketch *lone_job(int length)
{
    return healthy_job((struct outline){.steps = LENGTHS[length].steps});
}

static const char *doubt(void)
{
    const char *text = verdict_in_doubt(sketch_read((struct selection){0}), 1e8);
    return text ? strchr(text, ',') + 2 : "";
}

START_TEST(checkpoints_have_a_period)
{
    sketch_work(lone_job(_i), (struct work){SAVE, PHASE_CHECKPOINT, .ms = 1000, .from = 10, .every = 10});
    ck_assert_str_eq(verdict(), "overhead rank 0 save train.py:3");
    ck_assert(found(0)->shape == SHAPE_PERIODIC && found(0)->period_steps == 10 && found(0)->advice);
    ck_assert_str_eq(evidence(0, "activity"), "checkpoint");
    ck_assert_double_eq_tol(evidence_number(0, "each_ms"), 1000, 5);
    ck_assert_double_eq_tol(found(0)->share, _i ? 0.5 : 9.0 / 21, 0.01);
}
END_TEST

START_TEST(a_checkpoint_that_leaves_a_gpu_idle_does_not_starve_it)
{
    sketch_work(healthy_job((struct outline){.steps = 100, .has_gpu = true}),
                (struct work){SAVE, PHASE_CHECKPOINT, .ms = 1000, .gpu_idle_ms = 1000, .from = 10, .every = 10});
    ck_assert_str_eq(verdict(), "overhead rank 0 save train.py:3");
}
END_TEST

START_TEST(logging_on_all_ranks_names_none)
{
    sketch_work(healthy_job((struct outline){.ranks = 3, .steps = 100}), (struct work){LOG, PHASE_LOGGING, .ms = 300});
    ck_assert_str_eq(verdict(), "overhead log train.py:8");
    ck_assert_str_eq(found_text(0),
                     "SLOW LOGGING: 300 ms/step, 75 % of the steps' time.\nMostly in log (train.py:8).\n");
    ck_assert_int_eq(found(0)->shape, SHAPE_STEADY);
}
END_TEST

START_TEST(a_straggler_is_not_told_again)
{
    sketch_work(healthy_job((struct outline){.ranks = 3, .steps = 100}),
                (struct work){LOG, PHASE_LOGGING, .ms = 60, .ranks = RANK(1)});
    ck_assert_str_eq(verdict(), "straggler rank 1 log train.py:8");
}
END_TEST

START_TEST(a_steady_and_a_periodic_line_are_told_apart)
{
    struct sketch *job = lone_job(_i);
    sketch_work(job, (struct work){LOG, PHASE_OTHER, .ms = 50});
    sketch_work(job, (struct work){"upload (train.py:5)", PHASE_OTHER, .ms = 2000, .state = WORK_ASLEEP, .from = 20,
                                   .every = 20});
    ck_assert_str_eq(verdict(), "overhead rank 0 upload train.py:5; overhead rank 0 log train.py:8");
    ck_assert(found(0)->period_steps == 20 && found(1)->shape == SHAPE_STEADY);
    ck_assert_double_eq_tol(found(1)->cost_ns, 50e6, 1e6);
}
END_TEST

START_TEST(an_activity_may_change_twice)
{
    struct sketch *job = lone_job(0);
    sketch_work(job, (struct work){LOG, PHASE_LOGGING, .ms = 90, .from = 20, .to = 40});
    sketch_work(job, (struct work){LOG, PHASE_LOGGING, .ms = 90, .from = 70, .to = 90});
    ck_assert_str_eq(verdict(), "overhead rank 0 step 20 log train.py:8; slowdown rank 0 step 70 log train.py:8");
    ck_assert_int_eq(found(0)->until_step, 90);
    sketch_work(job = lone_job(0), (struct work){"read (data.py:3)", PHASE_DATA, .ms = 80, .from = 20, .to = 40});
    sketch_work(job, (struct work){"decode (data.py:9)", PHASE_DATA, .ms = 90, .from = 70});
    ck_assert_str_eq(verdict(), "input rank 0 step 70 decode data.py:9; input rank 0 step 20 read data.py:3");
    ck_assert_int_eq(found(1)->until_step, 40);
}
END_TEST

START_TEST(a_line_that_sleeps_inside_goodput_is_none)
{
    static const char REWARD[] = "train (train.py:13) > generate (site-packages/trl/grpo.py:9) > reward (train.py:6)";
    sketch_work(lone_job(0), (struct work){REWARD, PHASE_GENERATION, .ms = 150, .state = WORK_ASLEEP});
    ck_assert_str_eq(verdict(), "overhead rank 0 reward train.py:6");
    ck_assert_str_eq(found_text(0), "OVERHEAD inside generation: 150 ms/step, 60 % of the steps' time.\n"
                                    "Mostly asleep in reward (train.py:6).\n");
    sketch_work(lone_job(0), (struct work){REWARD, PHASE_GENERATION, .ms = 150});
    ck_assert_str_eq(verdict(), "");
    sketch_work(lone_job(0), (struct work){"train (train.py:14) > forward (torch/nn/modules/linear.py:9)",
                                           PHASE_FORWARD, .ms = 150, .state = WORK_ASLEEP});
    ck_assert_str_eq(verdict(), "");
}
END_TEST

static const char *verdict_on_evaluation(double model_ms, double metric_ms)
{
    struct sketch *job = lone_job(0);
    sketch_work(job, (struct work){"validate (train.py:40) > forward (model.py:30)", PHASE_EVALUATION, .ms = model_ms,
                                   .from = 10, .every = 10});
    for (int line = 3; line < 7; line++)
        sketch_work(job, (struct work){phrase("validate (train.py:41) > score (train.py:%d)", line), PHASE_EVALUATION,
                                       .ms = metric_ms / 4 + line, .from = 10, .every = 10});
    return verdict();
}

START_TEST(a_metric_that_is_most_of_an_evaluation_is_none_of_its_work)
{
    ck_assert_str_eq(verdict_on_evaluation(200, 800), "overhead rank 0 score train.py:6");
    ck_assert_str_eq(evidence(0, "reason"), "beside_model");
    ck_assert_int_eq(found(0)->period_steps, 10);
    ck_assert_str_eq(verdict_on_evaluation(2000, 1500), "");
    ck_assert_str_eq(verdict_on_evaluation(20, 200), "");
}
END_TEST

START_TEST(the_standard_library_inside_the_model_is_found_under_any_line)
{
    struct sketch *job = lone_job(0);
    for (int line = 31; line < 37; line++)
        sketch_work(job, (struct work){phrase("forward (model.py:%d) > format_stack (torch/fx/traceback.py:9) > "
                                              "extract_stack (python/traceback.py:9)",
                                              line),
                                       PHASE_FORWARD, .ms = line == 33 ? 11 : 10});
    ck_assert_str_eq(verdict(), "overhead rank 0 forward model.py:33");
    ck_assert_ptr_nonnull(strstr(found(0)->advice, "set_detect_anomaly"));
    ck_assert_str_eq(found(0)->library->text, "extract_stack");
    sketch_work(job = lone_job(0), (struct work){"setup (train.py:2) > __init__ (torch/autograd/anomaly_mode.py:9)",
                                                 PHASE_OTHER, .ms = 1, .to = 1});
    sketch_work(job, (struct work){"forward (model.py:31) > format_stack (torch/fx/traceback.py:9) > extract_stack "
                                   "(python/traceback.py:9)",
                                   PHASE_FORWARD, .ms = 60});
    ck_assert_str_eq(verdict(), "overhead rank 0 setup train.py:2");
}
END_TEST

START_TEST(extra_work_in_the_model_has_a_period_and_one_line)
{
    struct work refresh = {"train (train.py:18) > refresh (optimizer.py:40)", PHASE_OPTIMIZER, .ms = 400, .from = 10,
                           .every = 10};
    sketch_work(lone_job(0), refresh);
    ck_assert_str_eq(verdict(), "overhead rank 0 refresh optimizer.py:40");
    struct sketch *job = lone_job(0);
    sketch_work(job, (struct work){"train (train.py:14) > forward (model.py:30)", PHASE_FORWARD, .ms = 130, .from = 10,
                                   .every = 10});
    sketch_work(job, (struct work){"train (train.py:16)", PHASE_BACKWARD, .ms = 270, .from = 10, .every = 10});
    ck_assert_str_eq(verdict(), "");
}
END_TEST

START_TEST(the_garbage_of_a_line_helps_to_make_it_matter)
{
    struct work report = {"train (train.py:19) > report (train.py:5)", PHASE_OTHER, .ms = 14};
    sketch_work(lone_job(0), report);
    ck_assert_str_eq(verdict(), "");
    struct sketch *job = lone_job(0);
    sketch_work(job, report);
    sketch_work(job, (struct work){report.stack, PHASE_GC, .ms = 5});
    ck_assert_str_eq(verdict(), "overhead rank 0 report train.py:5");
}
END_TEST

START_TEST(a_recursive_function_of_the_standard_library_is_known_by_its_outermost_call)
{
    sketch_work(lone_job(0), (struct work){"average (train.py:5) > deepcopy (python/copy.py:9) > _reconstruct "
                                           "(python/copy.py:90) > deepcopy (python/copy.py:9)",
                                           PHASE_OTHER, .ms = 60});
    ck_assert_str_eq(verdict(), "overhead rank 0 average train.py:5");
    ck_assert_str_eq(found(0)->library->text, "deepcopy");
}
END_TEST

START_TEST(a_hook_is_told_from_a_forward_by_what_is_called_beside_it)
{
    static const char CALL[] = "train (train.py:14) > inner (torch/nn/modules/module.py:9)";
    struct work spy = {phrase("%s > spy (train.py:4)", CALL), PHASE_FORWARD, .ms = 60};
    sketch_work(lone_job(0), spy);
    ck_assert_str_eq(verdict(), "");
    struct sketch *job = lone_job(0);
    sketch_work(job, spy);
    sketch_work(job, (struct work){phrase("%s > Head.forward (model.py:50)", CALL), PHASE_FORWARD, .ms = 1});
    ck_assert_str_eq(verdict(), "overhead rank 0 spy train.py:4");
    ck_assert_str_eq(evidence(0, "reason"), "hook");
}
END_TEST

static struct sketch *framework_job(void)
{
    struct sketch *job = sketch_job((struct outline){.steps = 100});
    sketch_work(job,
                (struct work){"main (train.py:50) > fit (site-packages/kit/loop.py:5) > run (torch/nn/module.py:9)",
                              PHASE_FORWARD, .ms = 100, .outer_frames = 2});
    for (int i = 0; i < 5; i++)
        sketch_work(job, (struct work){phrase("main (train.py:50) > fit (site-packages/kit/loop.py:5) > chore%d "
                                              "(site-packages/kit/loop.py:7)",
                                              i),
                                       PHASE_OTHER, .ms = 5});
    return job;
}

START_TEST(a_frameworks_many_chores_are_no_line_but_a_doubt)
{
    framework_job();
    ck_assert_str_eq(verdict(), "");
    ck_assert_str_eq(doubt(), "and 20 % of that goes to other code.");
    sketch_work(framework_job(),
                (struct work){"main (train.py:50) > fit (site-packages/kit/loop.py:5) > Monitor.on_batch_end "
                              "(site-packages/kit/monitor.py:7) > query (site-packages/kit/devices.py:7)",
                              PHASE_OTHER, .ms = 40});
    ck_assert_str_eq(verdict(), "overhead rank 0 main train.py:50");
    ck_assert_double_eq_tol(found(0)->cost_ns, 40e6, 1e6);
    ck_assert_ptr_nonnull(strstr(found_text(0), "it is Monitor.on_batch_end (monitor.py:1), through query"));
}
END_TEST

static struct sketch *loop_with(const char *stack)
{
    struct sketch *job = sketch_job((struct outline){.steps = 100});
    sketch_work(job, (struct work){"train (train.py:14) > run (torch/nn/module.py:9)", PHASE_FORWARD, .ms = 40,
                                   .outer_frames = 1});
    sketch_work(job, (struct work){"train (train.py:16) > backward (torch/tensor.py:9)", PHASE_BACKWARD, .ms = 60,
                                   .outer_frames = 1});
    sketch_work(job, (struct work){stack, PHASE_OTHER, .ms = 30});
    return job;
}

START_TEST(code_between_the_passes_is_taken_for_the_loss)
{
    loop_with("train (train.py:15) > contrast (train.py:4)");
    ck_assert_str_eq(verdict(), "");
    loop_with("train (train.py:17) > contrast (train.py:4)");
    ck_assert_str_eq(verdict(), "overhead rank 0 contrast train.py:4");
}
END_TEST

START_TEST(a_wait_is_followed_into_the_thread_that_ends_it)
{
    struct sketch *job = lone_job(0);
    sketch_work(job, (struct work){WAIT, PHASE_OTHER, .ms = 50, .state = WORK_ASLEEP});
    sketch_work(job,
                (struct work){"heartbeat (train.py:2)", PHASE_OTHER, .ms = 150, .state = WORK_ASLEEP, .thread = 1});
    ck_assert_str_eq(verdict(), "overhead rank 0 train train.py:11");
    job = lone_job(0);
    sketch_work(job, (struct work){WAIT, PHASE_OTHER, .ms = 50, .state = WORK_ASLEEP});
    sketch_work(job,
                (struct work){"heartbeat (train.py:2)", PHASE_OTHER, .ms = 150, .state = WORK_ASLEEP, .thread = 1});
    sketch_work(job, (struct work){"download (data.py:9)", PHASE_OTHER, .ms = 140, .state = WORK_ASLEEP, .thread = 2});
    sketch_work(job, (struct work){"feed (data.py:20) > put (python/queue.py:9)", PHASE_OTHER, .ms = 1, .thread = 2});
    ck_assert_str_eq(verdict(), "overhead rank 0 download data.py:9");
    ck_assert_ptr_nonnull(strstr(found_text(0), "in another thread.\nThe loop waits for it in train (train.py:11).\n"));
}
END_TEST

START_TEST(a_wait_for_the_next_command_is_none)
{
    sketch_work(lone_job(0), (struct work){"start (site-packages/tornado/loop.py:9) > run_forever "
                                           "(python/asyncio/base_events.py:9) > select (python/selectors.py:9)",
                                           PHASE_OTHER, .ms = 9000, .state = WORK_ASLEEP, .from = 50, .to = 51});
    ck_assert_str_eq(verdict(), "");
}
END_TEST

START_TEST(a_thread_that_holds_the_gil_is_named)
{
    uint32_t onset = _i ? 41 : 0;
    struct sketch *job = lone_job(0);
    sketch_work(job, (struct work){"train (train.py:14) > forward (torch/nn/modules/linear.py:9)", PHASE_FORWARD,
                                   .ms = 80, .state = WORK_ASLEEP, .from = onset});
    sketch_work(job, (struct work){"count (index.py:7)", PHASE_OTHER, .ms = 170, .thread = 1, .from = onset});
    ck_assert_str_eq(verdict(), _i ? "slowdown rank 0 step 41 count index.py:7" : "overhead rank 0 count index.py:7");
}
END_TEST

static void free_the_threads(Pb__Process *process, uint32_t rank)
{
    (void)rank;
    PB_SET(process->status, is_without_gil, true);
}

START_TEST(no_thread_holds_a_gil_that_is_not_there)
{
    uint32_t onset = _i ? 41 : 0;
    struct sketch *job = healthy_job((struct outline){.steps = LENGTHS[0].steps, .amend = free_the_threads});
    sketch_work(job, (struct work){"train (train.py:14) > forward (torch/nn/modules/linear.py:9)", PHASE_FORWARD,
                                   .ms = 80, .state = WORK_ASLEEP, .from = onset});
    sketch_work(job, (struct work){"count (index.py:7)", PHASE_OTHER, .ms = 170, .thread = 1, .from = onset});
    ck_assert_ptr_null(strstr(verdict(), "index.py"));
}
END_TEST

START_TEST(with_no_model_only_what_comes_and_goes_stands_out)
{
    struct sketch *job = sketch_job((struct outline){.steps = 100});
    sketch_work(job, (struct work){"work (train.py:2)", PHASE_OTHER, .ms = 50, .state = WORK_ASLEEP});
    ck_assert_str_eq(verdict(), "");
    ck_assert_str_eq(doubt(), "");
    job = sketch_job((struct outline){.steps = 100});
    sketch_work(job, (struct work){"work (train.py:2)", PHASE_OTHER, .ms = 50, .state = WORK_ASLEEP});
    sketch_work(job, (struct work){LOG, PHASE_OTHER, .ms = 400, .from = 9, .every = 10});
    ck_assert_str_eq(verdict(), "overhead rank 0 log train.py:8");
}
END_TEST

START_TEST(no_fault_is_found_only_below_a_tenth_and_without_growth)
{
    sketch_work(lone_job(0), (struct work){LOG, PHASE_OTHER, .ms = 10});
    ck_assert_str_eq(doubt(), "");
    sketch_work(lone_job(0), (struct work){LOG, PHASE_OTHER, .ms = 14});
    ck_assert_str_eq(verdict(), "");
    ck_assert_str_eq(doubt(), "and 12 % of that goes to other code.");
    sketch_work(lone_job(0), (struct work){"train (train.py:16)", PHASE_BACKWARD, .ms = 0.1, .growth_ms = 0.15});
    ck_assert_str_eq(verdict(), "");
    ck_assert_str_eq(doubt(), "and the steps have grown by 15 ms.");
}
END_TEST

TEST_GROUP(waste)
{
    ADD_FOR_EACH_LENGTH(tests, checkpoints_have_a_period);
    tcase_add_test(tests, a_checkpoint_that_leaves_a_gpu_idle_does_not_starve_it);
    tcase_add_test(tests, logging_on_all_ranks_names_none);
    tcase_add_test(tests, a_straggler_is_not_told_again);
    ADD_FOR_EACH_LENGTH(tests, a_steady_and_a_periodic_line_are_told_apart);
    tcase_add_test(tests, an_activity_may_change_twice);
    tcase_add_test(tests, a_line_that_sleeps_inside_goodput_is_none);
    tcase_add_test(tests, a_metric_that_is_most_of_an_evaluation_is_none_of_its_work);
    tcase_add_test(tests, the_standard_library_inside_the_model_is_found_under_any_line);
    tcase_add_test(tests, extra_work_in_the_model_has_a_period_and_one_line);
    tcase_add_test(tests, the_garbage_of_a_line_helps_to_make_it_matter);
    tcase_add_test(tests, a_recursive_function_of_the_standard_library_is_known_by_its_outermost_call);
    tcase_add_test(tests, a_hook_is_told_from_a_forward_by_what_is_called_beside_it);
    tcase_add_test(tests, a_frameworks_many_chores_are_no_line_but_a_doubt);
    tcase_add_test(tests, code_between_the_passes_is_taken_for_the_loss);
    tcase_add_test(tests, a_wait_is_followed_into_the_thread_that_ends_it);
    tcase_add_test(tests, a_wait_for_the_next_command_is_none);
    tcase_add_loop_test(tests, a_thread_that_holds_the_gil_is_named, 0, 2);
    tcase_add_loop_test(tests, no_thread_holds_a_gil_that_is_not_there, 0, 2);
    tcase_add_test(tests, with_no_model_only_what_comes_and_goes_stands_out);
    tcase_add_test(tests, no_fault_is_found_only_below_a_tenth_and_without_growth);
}
