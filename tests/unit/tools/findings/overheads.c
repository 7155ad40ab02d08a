/* The kinds that are told for the rank where they cost most. */
#include "tests/unit/tools/findings/jobs.h"

static const char DECODE[] = "train (train.py:12) > decode (data.py:40)",
                  LOG[] = "train (train.py:22) > log (train.py:8)";

static struct sketch *lone_job(int length, bool has_gpu)
{
    return healthy_job((struct outline){.steps = LENGTHS[length].steps, .has_gpu = has_gpu});
}

START_TEST(input_that_becomes_slow)
{
    uint32_t onset = LENGTHS[_i].onset;
    sketch_work(lone_job(_i, false), (struct work){DECODE, PHASE_DATA, .ms = 50, .from = onset});
    ck_assert_str_eq(verdict(), phrase("input rank 0 step %u decode data.py:40", onset));
    ck_assert_str_eq(found_text(0), phrase("SLOW INPUT since step %u: 52 ms/step waiting for data.\n"
                                           "Mostly in decode (data.py:40).\n",
                                           onset));
    ck_assert_str_eq(evidence(0, "has_workers"), "false");
    ck_assert_str_eq(evidence(0, "cause.state"), "running");
    ck_assert_ptr_null(strstr(found(0)->advice, "num_workers"));
}
END_TEST

START_TEST(workers_are_advised_for_a_loader_that_has_none)
{
    sketch_work(lone_job(0, false),
                (struct work){"train (train.py:12) > fetch (torch/utils/data/_utils/fetch.py:50) > decode (data.py:40)",
                              PHASE_DATA, .ms = 50});
    ck_assert_str_eq(verdict(), "input rank 0 decode data.py:40");
    ck_assert(strstr(found_text(0), "The loader has no workers.") && strstr(found(0)->advice, "num_workers"));
}
END_TEST

START_TEST(input_is_followed_into_the_worker)
{
    struct sketch *job = healthy_job((struct outline){.steps = LENGTHS[_i].steps, .has_workers = true});
    sketch_work(job, (struct work){"train (train.py:12)", PHASE_DATA, .ms = 50, .state = WORK_ASLEEP});
    sketch_work(job, (struct work){"download (data.py:61)", PHASE_OTHER, .ms = 140, .state = WORK_ASLEEP,
                                   .is_in_worker = true});
    ck_assert_str_eq(verdict(), "input rank 0 download data.py:61");
    ck_assert_ptr_nonnull(strstr(found_text(0), "Mostly asleep in download (data.py:61), in rank 0's worker 0.\n"));
    ck_assert_str_eq(evidence(0, "cause.worker"), "0");
    ck_assert_str_eq(evidence(0, "has_workers"), "true");
    ck_assert_double_eq_tol(evidence_number(0, "step_ms"), 150, 0.5);
}
END_TEST

START_TEST(input_names_no_rank_where_others_have_it_too)
{
    struct sketch *job = healthy_job((struct outline){.ranks = 3, .steps = 100});
    sketch_work(job, (struct work){DECODE, PHASE_DATA, .ms = 30});
    sketch_work(job, (struct work){DECODE, PHASE_DATA, .ms = 3, .ranks = RANK(1)});
    ck_assert_str_eq(verdict(), "input decode data.py:40");
    ck_assert_str_eq(verdict_of((struct selection){.ranks = {&(struct rank_range){2, 2}, 1, 1}}),
                     "input rank 2 decode data.py:40");
}
END_TEST

START_TEST(input_under_a_tenth_of_the_step_is_none)
{
    sketch_work(lone_job(_i, false), (struct work){DECODE, PHASE_DATA, .ms = 8});
    ck_assert_str_eq(verdict(), "");
}
END_TEST

START_TEST(input_that_is_slow_twice_is_no_mean)
{
    struct length length = LENGTHS[_i];
    sketch_work(lone_job(_i, false),
                (struct work){DECODE, PHASE_DATA, .ms = 20.0 * length.steps, .from = 11, .every = length.steps / 2});
    ck_assert_str_eq(verdict(), "input rank 0 step 11 decode data.py:40");
    ck_assert_int_eq(found(0)->shape, SHAPE_ONCE);
}
END_TEST

START_TEST(input_costs_only_what_the_gpu_idles_for_it)
{
    sketch_work(lone_job(_i, true), (struct work){DECODE, PHASE_DATA, .ms = 50});
    ck_assert_str_eq(verdict(), "");
    sketch_work(lone_job(_i, true), (struct work){DECODE, PHASE_DATA, .ms = 50, .gpu_idle_ms = 20});
    ck_assert_str_eq(verdict(), "input rank 0 decode data.py:40");
    ck_assert_double_eq_tol(found(0)->cost_ns, 20e6, 0.2e6);
}
END_TEST

START_TEST(garbage_collection_that_begins)
{
    uint32_t onset = LENGTHS[_i].onset;
    sketch_work(lone_job(_i, false), (struct work){LOG, PHASE_GC, .ms = 18, .from = onset});
    ck_assert_str_eq(verdict(), phrase("gc rank 0 step %u log train.py:8", onset));
    ck_assert_str_eq(found_text(0), phrase("GARBAGE COLLECTION since step %u takes 18 ms/step.\n"
                                           "Mostly collecting garbage, set off in log (train.py:8).\n",
                                           onset));
    ck_assert_str_eq(evidence(0, "cause.state"), "gc");
}
END_TEST

START_TEST(garbage_collection_under_a_twentieth_is_none)
{
    sketch_work(lone_job(_i, false), (struct work){LOG, PHASE_GC, .ms = 40, .every = 10});
    ck_assert_str_eq(verdict(), "");
}
END_TEST

START_TEST(a_line_that_syncs_again_and_again_has_all_its_idle_time)
{
    static const char NORM[] = "train (train.py:17) > norm (train.py:6)";
    struct sketch *job = lone_job(0, true);
    sketch_work(job, (struct work){NORM, PHASE_GPU_WAIT, .ms = 20, .state = WORK_SYNC});
    sketch_work(job, (struct work){NORM, PHASE_OTHER, .ms = 90, .gpu_idle_ms = 90});
    ck_assert_str_eq(verdict(), "sync rank 0 norm train.py:6");
    ck_assert_double_eq_tol(found(0)->cost_ns, 90e6, 2e6);
}
END_TEST

START_TEST(a_sync_after_which_the_gpu_idles)
{
    uint32_t onset = LENGTHS[_i].onset;
    struct sketch *job = lone_job(_i, true);
    sketch_work(job, (struct work){LOG, PHASE_GPU_WAIT, .ms = 40, .state = WORK_SYNC, .from = onset});
    sketch_work(job, (struct work){"plan (train.py:4)", PHASE_OTHER, .ms = 25, .gpu_idle_ms = 25, .from = onset});
    ck_assert_str_eq(verdict(), phrase("sync rank 0 step %u log train.py:8", onset));
    ck_assert_double_eq_tol(found(0)->cost_ns, 25e6, 0.2e6);
    ck_assert_str_eq(evidence(0, "cause.state"), "sync");
    ck_assert_double_eq_tol(evidence_number(0, "cause.excess_ms"), 40, 3);
}
END_TEST

START_TEST(a_sync_in_a_framework_is_named_by_its_callback)
{
    struct sketch *job = lone_job(0, true);
    sketch_work(job, (struct work){"main (train.py:50) > fit (site-packages/lightning/trainer.py:500) > "
                                   "Bar.on_train_batch_end (site-packages/lightning/bar.py:70) > to_item "
                                   "(site-packages/lightning/metrics.py:9)",
                                   PHASE_GPU_WAIT, .ms = 40, .state = WORK_SYNC});
    sketch_work(job, (struct work){"plan (train.py:4)", PHASE_OTHER, .ms = 25, .gpu_idle_ms = 25});
    ck_assert_str_eq(verdict(), "sync rank 0 main train.py:50");
    ck_assert_str_eq(found_text(0),
                     "FORCED SYNC: the host waits for the GPU, which then idles for 25 ms/step.\n"
                     "It waits 40 ms/step in main (train.py:50).\n"
                     "Below that line it is Bar.on_train_batch_end (bar.py:1), through to_item (metrics.py:1).\n");
    ck_assert_str_eq(evidence(0, "cause.innermost.function"), "to_item");
}
END_TEST

START_TEST(a_sync_that_leaves_the_gpu_busy_is_none)
{
    sketch_work(lone_job(_i, true), (struct work){LOG, PHASE_GPU_WAIT, .ms = 40, .state = WORK_SYNC, .gpu_idle_ms = 2});
    ck_assert_str_eq(verdict(), "");
}
END_TEST

START_TEST(a_launch_that_blocks_is_no_sync)
{
    struct sketch *job = lone_job(0, true);
    sketch_work(job, (struct work){LOG, PHASE_GPU_WAIT, .ms = 40});
    sketch_work(job, (struct work){"plan (train.py:4)", PHASE_OTHER, .ms = 25, .gpu_idle_ms = 25});
    ck_assert_str_eq(verdict(), "overhead rank 0 plan train.py:4");
}
END_TEST

START_TEST(a_gpu_that_begins_to_starve)
{
    uint32_t onset = LENGTHS[_i].onset;
    sketch_work(lone_job(_i, true), (struct work){LOG, PHASE_OTHER, .ms = 150, .gpu_idle_ms = 150, .from = onset});
    ck_assert_str_eq(verdict(), phrase("starved rank 0 step %u log train.py:8", onset));
    ck_assert_double_eq_tol(found(0)->cost_ns, 150e6, 1e6);
    ck_assert_double_eq_tol(evidence_number(0, "idle_share"), 0.6, 0.005);
}
END_TEST

START_TEST(a_host_that_is_slow_throughout_has_no_line_to_blame)
{
    struct sketch *job = sketch_job((struct outline){.steps = 100, .has_gpu = true});
    for (int line = 1; line <= 5; line++)
        sketch_work(job, (struct work){phrase("layer%d (model.py:%d)", line, line), PHASE_FORWARD, .ms = 20,
                                       .gpu_idle_ms = 10});
    ck_assert_str_eq(verdict(), "starved rank 0");
    ck_assert_str_eq(found_text(0), "STARVED GPU: idle 50 % of the time. The host does not launch work fast enough.\n"
                                    "No one line accounts for it.\n");
    ck_assert_ptr_nonnull(strstr(found(0)->advice, "CUDA graphs"));
    ck_assert_str_eq(evidence(0, "cause"), "absent");
}
END_TEST

START_TEST(a_gpu_that_idles_for_a_fifth_or_once_is_not_starved)
{
    struct length length = LENGTHS[_i];
    struct sketch *job = lone_job(_i, true);
    sketch_work(job, (struct work){LOG, PHASE_OTHER, .ms = 25, .gpu_idle_ms = 25});
    ck_assert_str_eq(verdict(), "overhead rank 0 log train.py:8");
    double ms = 100.0 * length.steps;
    sketch_work(lone_job(_i, true), (struct work){"save (train.py:3)", PHASE_OTHER, .ms = ms, .gpu_idle_ms = ms,
                                                  .from = length.onset, .to = length.onset + 1});
    ck_assert_str_eq(verdict(), phrase("overhead rank 0 step %u save train.py:3", length.onset));
}
END_TEST

START_TEST(exposed_communication_blames_no_rank)
{
    struct sketch *job =
        healthy_job((struct outline){.ranks = 2, .steps = LENGTHS[_i].steps, .has_gpu = true, .transfer_ms = 50});
    sketch_work(job, (struct work){LOG, PHASE_OTHER, .ms = 4, .ranks = RANK(0)});
    ck_assert_str_eq(verdict(), "communication");
    ck_assert_str_eq(found_text(0),
                     "EXPOSED COMMUNICATION: for 54 ms/step the GPU on rank 1 runs nothing but NCCL.\n"
                     "Its collectives spend 4.0 ms/step waiting for other ranks, and 50 ms in transfer.\n");
    ck_assert_str_eq(evidence(0, "worst_rank"), "1");
    ck_assert_double_eq_tol(evidence_number(0, "wait_ms"), 4, 0.1);
    ck_assert_double_eq_tol(evidence_number(0, "transfer_ms"), 50, 0.1);
}
END_TEST

START_TEST(communication_under_a_quarter_or_without_a_gpu_is_none)
{
    healthy_job((struct outline){.ranks = 2, .steps = LENGTHS[_i].steps, .has_gpu = true, .transfer_ms = 30});
    ck_assert_str_eq(verdict(), "");
    healthy_job((struct outline){.ranks = 2, .steps = 100, .transfer_ms = 80});
    ck_assert_str_eq(verdict(), "");
}
END_TEST

START_TEST(repeated_reductions_are_told_at_the_backward_pass)
{
    healthy_job((struct outline){.ranks = 2, .steps = 100, .transfer_ms = 16, .repeated_reductions = 3});
    ck_assert_str_eq(verdict(), "communication train train.py:16");
    ck_assert_double_eq_tol(found(0)->cost_ns, 12e6, 5e5);
    ck_assert_ptr_nonnull(strstr(found(0)->advice, "no_sync"));
    healthy_job((struct outline){.ranks = 2, .steps = 100, .transfer_ms = 4, .repeated_reductions = 3});
    ck_assert_str_eq(verdict(), "");
}
END_TEST

START_TEST(recompiling_names_its_steps)
{
    uint32_t onset = LENGTHS[_i].onset;
    sketch_work(lone_job(_i, false), (struct work){"train (train.py:14)", PHASE_COMPILE, .ms = 3000, .from = onset,
                                                   .to = onset + 21, .every = 10});
    ck_assert_str_eq(verdict(), phrase("recompile rank 0 step %u train train.py:14", onset));
    ck_assert_str_eq(evidence(0, "steps"), phrase("%u,%u,%u", onset, onset + 10, onset + 20));
    ck_assert_double_eq_tol(evidence_number(0, "total_ms"), 9000, 40);
    ck_assert_str_eq(evidence(0, "cause.state"), "compiling");
}
END_TEST

START_TEST(compiling_in_the_warm_up_is_none)
{
    sketch_work(lone_job(_i, false), (struct work){"train (train.py:14)", PHASE_COMPILE, .ms = 3000, .to = 3});
    ck_assert_str_eq(verdict(), "");
}
END_TEST

START_TEST(contention_is_an_aside_without_a_rank_or_a_cost)
{
    struct sketch *job = healthy_job((struct outline){.ranks = 2, .steps = LENGTHS[_i].steps});
    sketch_work(job, (struct work){"train (train.py:16)", PHASE_BACKWARD, .ms = 46, .state = WORK_WITHOUT_CORE});
    sketch_work(job, (struct work){"train (train.py:16)", PHASE_BACKWARD, .ms = 3, .state = WORK_WITHOUT_CORE,
                                   .ranks = RANK(1)});
    ck_assert_str_eq(verdict(), "contention");
    ck_assert_str_eq(found_text(0),
                     "The machine is busy: rank 1 had no core for 33 % of the time, which inflates every figure.\n");
    ck_assert(found(0)->is_aside);
    ck_assert_double_eq(found(0)->cost_ns, 0);
    ck_assert_double_eq_tol(evidence_number(0, "no_core_share"), 49.0 / 150, 0.003);
}
END_TEST

START_TEST(contention_under_a_fifth_or_a_second_is_none)
{
    sketch_work(lone_job(_i, false),
                (struct work){"train (train.py:16)", PHASE_BACKWARD, .ms = 22, .state = WORK_WITHOUT_CORE});
    ck_assert_str_eq(verdict(), "");
    sketch_work(healthy_job((struct outline){.steps = 5}),
                (struct work){"train (train.py:16)", PHASE_BACKWARD, .ms = 100, .state = WORK_WITHOUT_CORE});
    ck_assert_str_eq(verdict(), "");
}
END_TEST

TEST_GROUP(overheads)
{
    ADD_FOR_EACH_LENGTH(tests, input_that_becomes_slow);
    tcase_add_test(tests, workers_are_advised_for_a_loader_that_has_none);
    ADD_FOR_EACH_LENGTH(tests, input_is_followed_into_the_worker);
    tcase_add_test(tests, input_names_no_rank_where_others_have_it_too);
    ADD_FOR_EACH_LENGTH(tests, input_under_a_tenth_of_the_step_is_none);
    ADD_FOR_EACH_LENGTH(tests, input_that_is_slow_twice_is_no_mean);
    ADD_FOR_EACH_LENGTH(tests, input_costs_only_what_the_gpu_idles_for_it);
    ADD_FOR_EACH_LENGTH(tests, garbage_collection_that_begins);
    ADD_FOR_EACH_LENGTH(tests, garbage_collection_under_a_twentieth_is_none);
    tcase_add_test(tests, a_line_that_syncs_again_and_again_has_all_its_idle_time);
    ADD_FOR_EACH_LENGTH(tests, a_sync_after_which_the_gpu_idles);
    tcase_add_test(tests, a_sync_in_a_framework_is_named_by_its_callback);
    ADD_FOR_EACH_LENGTH(tests, a_sync_that_leaves_the_gpu_busy_is_none);
    tcase_add_test(tests, a_launch_that_blocks_is_no_sync);
    ADD_FOR_EACH_LENGTH(tests, a_gpu_that_begins_to_starve);
    tcase_add_test(tests, a_host_that_is_slow_throughout_has_no_line_to_blame);
    ADD_FOR_EACH_LENGTH(tests, a_gpu_that_idles_for_a_fifth_or_once_is_not_starved);
    ADD_FOR_EACH_LENGTH(tests, exposed_communication_blames_no_rank);
    ADD_FOR_EACH_LENGTH(tests, communication_under_a_quarter_or_without_a_gpu_is_none);
    tcase_add_test(tests, repeated_reductions_are_told_at_the_backward_pass);
    ADD_FOR_EACH_LENGTH(tests, recompiling_names_its_steps);
    ADD_FOR_EACH_LENGTH(tests, compiling_in_the_warm_up_is_none);
    ADD_FOR_EACH_LENGTH(tests, contention_is_an_aside_without_a_rank_or_a_cost);
    ADD_FOR_EACH_LENGTH(tests, contention_under_a_fifth_or_a_second_is_none);
}
