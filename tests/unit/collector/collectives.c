/* Collectives as the host calls them. gpu.c has those that are kernels. */
#include "tests/support/script.h"
#include "tests/unit/unit.h"

START_TEST(a_call_has_its_step_and_its_time)
{
    ck_assert_str_eq(tell("barrier:9 2x[ fetch:1 all_to_all:5 " UPDATE "]")->collectives,
                     "barrier step=-1 ms=9 | all_to_all step=0 ms=5 | all_to_all step=1 ms=5");
}

START_TEST(a_call_after_the_optimizer_is_in_the_next_step)
{
    ck_assert_str_eq(tell("2x[ " BATCH "1 barrier:2 ]")->collectives, "barrier step=1 ms=2 | barrier step=2 ms=2");
}

START_TEST(the_job_says_which_group_a_call_is_in)
{
    ck_assert_str_eq(tell("all_reduce( collective=8,4,1'dp 3 )")->collectives,
                     "all_reduce step=-1 ms=3 group=dp size=4 sequence=7 async");
    ck_assert_str_eq(tell("all_reduce( collective=0,4'dp 3 )")->collectives, "all_reduce step=-1 ms=3 group=dp size=4");
}

START_TEST(a_collective_within_another_is_part_of_it)
{
    ck_assert_str_eq(tell("barrier( collective=1,2'0 all_reduce( collective=5,8'1 3 ) 1 )")->collectives,
                     "barrier step=-1 ms=4 group=0 size=2 sequence=0");
}

START_TEST(fsdps_label_names_the_module)
{
    ck_assert_str_eq(tell("push=1'FSDP::all_gather~(layers.3) all_reduce:1 pop=1")->collectives,
                     "all_reduce step=-1 ms=1 module=layers.3");
    ck_assert_str_eq(tell("push=1'FSDP::all_gather all_reduce:1 pop=1")->collectives,
                     "all_reduce step=-1 ms=1 module=(root)");
}

START_TEST(ddps_all_reduce_is_the_backward_pass_without_its_python)
{
    ck_assert_str_eq(
        tell("fetch:1 ddp( forward:2 ) backward( hook:4 6 ) forward:2 backward:3 " STEP_OF(1))->collectives,
        "all_reduce step=0 ms=6 module=DDP inferred");
}

START_TEST(a_number_at_the_top_of_a_model_says_whose_it_is)
{
    ck_assert_str_eq(tell("push=1'FSDP::all_gather~(3) all_reduce:1 pop=1 push=1'FSDP::all_gather~(3.mlp) all_reduce:1 "
                          "pop=1 push=1'FSDP::all_gather~(3d) all_reduce:1 pop=1")
                         ->collectives,
                     "all_reduce step=-1 ms=1 module=model[3] | all_reduce step=-1 ms=1 module=model[3].mlp | "
                     "all_reduce step=-1 ms=1 module=3d");
}

START_TEST(a_backward_pass_under_no_sync_is_no_all_reduce)
{
    ck_assert_str_eq(
        tell("new_optimizer:0 fetch:1 3x[ ddp( reduces=0 forward:2 ) backward:3 ] ddp( reduces=1,2'dp forward:2 ) "
             "backward:5 " STEP_OF(1))
            ->collectives,
        "all_reduce step=0 ms=5 group=dp size=2 module=DDP inferred");
}

#define REDUCING_PASS "ddp( reduces=1,2'dp forward:2 ) backward:3 "

START_TEST(reductions_before_the_last_of_an_update_are_counted)
{
    ck_assert_str_eq(tell("new_optimizer:0 2x[ fetch:1 3x[ " REDUCING_PASS "] " STEP_OF(1) "]")->steps,
                     "2x data=1 forward=6 backward=9 optimizer=4 repeated_reductions=2");
    ck_assert_str_eq(tell("new_optimizer:0 2x[ fetch:1 " REDUCING_PASS STEP_OF(1) "]")->steps, "2x " PLAIN_STEP);
}
END_TEST

START_TEST(samples_tell_ddps_wait_from_its_work)
{
    ck_assert_str_eq(
        tell("fetch:1 ddp( forward:2 ) backward( 3x[ 10 sample=1,0 ] 10 sample=1,1 40 ) " STEP_OF(1))->collectives,
        "all_reduce step=0 ms=80 asleep=45 running=20 module=DDP inferred");
}

START_TEST(an_asynchronous_call_has_the_times_of_its_wait)
{
    const struct script_result *result = tell(
        "fetch:1 all_reduce( collective=1,2,1'0 1 handle=7 ) forward:2 wait( handle=7 30 ) backward:3 " STEP_OF(1));
    ck_assert_str_eq(result->collectives, "all_reduce step=0 ms=30 group=0 size=2 sequence=0 early=3");
    ck_assert_str_eq(result->steps, "data=1 forward=2 backward=3 optimizer=4 collectives=31");
}

START_TEST(a_second_wait_and_one_for_the_unknown_are_only_time)
{
    const struct script_result *result = tell("fetch:1 all_reduce( collective=1,2,1'0 handle=7 ) wait( handle=7 wait( "
                                              "handle=7 2 ) ) wait( handle=7 1 ) wait( handle=9 5 ) " UPDATE);
    ck_assert_str_eq(result->collectives, "all_reduce step=0 ms=2 group=0 size=2 sequence=0 early=0");
    ck_assert_str_eq(result->steps, PLAIN_STEP " collectives=8");
}

START_TEST(a_call_that_is_never_waited_for_is_kept)
{
    ck_assert_str_eq(tell("3x[ all_reduce( collective=0,2,1'0 handle=7 ) ] killed")->collectives,
                     "3x all_reduce step=-1 ms=0 group=0 size=2 async");
}

START_TEST(sends_and_receives_are_numbered_by_peer_and_direction)
{
    ck_assert_str_eq(
        tell("fetch:1 irecv( collective=0,3,0,8,1'0 handle=1 ) irecv( collective=0,3,0,8,3'0 handle=2 ) "
             "wait( handle=1 5 ) forward:2 2x[ isend( collective=0,3,0,8,3'0 handle=3 ) wait( handle=3 1 ) ] "
             "wait( handle=2 6 ) backward:3 " STEP_OF(1))
            ->collectives,
        "recv step=0 ms=5 group=0 size=3 from=0#0 before_forward early=0 | "
        "send step=0 ms=1 group=0 size=3 to=2#0 early=0 | send step=0 ms=1 group=0 size=3 to=2#1 early=0 | "
        "recv step=0 ms=6 group=0 size=3 from=2#0 early=9");
}

START_TEST(a_call_that_never_returns_is_only_in_the_log)
{
    const struct script_result *result = tell("barrier:1 hook( all_reduce( 50 killed");
    ck_assert_str_eq(result->collectives, "barrier step=-1 ms=1");
    ck_assert_str_eq(result->calls, "barrier step=0 by=train | all_reduce step=0 by=hook");
}

START_TEST(the_log_numbers_the_calls_of_each_group)
{
    ck_assert_str_eq(
        tell("barrier( collective=0,2'a ) barrier( collective=0,2'b ) isend:1 barrier( collective=0,2'a )")->calls,
        "2x barrier step=0 by=train ordinal=1 | send step=0 by=train | barrier step=0 by=train ordinal=2");
}

START_TEST(the_log_keeps_an_old_call_that_was_new_in_its_place)
{
    ck_assert_str_eq(tell("all_reduce( collective=0,2'a ) 100x[ barrier:1 ] killed")->calls,
                     "all_reduce step=0 by=train ordinal=1 | 48x barrier step=0 by=train");
}

TEST_GROUP(collectives)
{
    tcase_add_test(tests, a_call_has_its_step_and_its_time);
    tcase_add_test(tests, a_call_after_the_optimizer_is_in_the_next_step);
    tcase_add_test(tests, the_job_says_which_group_a_call_is_in);
    tcase_add_test(tests, a_collective_within_another_is_part_of_it);
    tcase_add_test(tests, fsdps_label_names_the_module);
    tcase_add_test(tests, ddps_all_reduce_is_the_backward_pass_without_its_python);
    tcase_add_test(tests, a_number_at_the_top_of_a_model_says_whose_it_is);
    tcase_add_test(tests, a_backward_pass_under_no_sync_is_no_all_reduce);
    tcase_add_test(tests, reductions_before_the_last_of_an_update_are_counted);
    tcase_add_test(tests, samples_tell_ddps_wait_from_its_work);
    tcase_add_test(tests, an_asynchronous_call_has_the_times_of_its_wait);
    tcase_add_test(tests, a_second_wait_and_one_for_the_unknown_are_only_time);
    tcase_add_test(tests, a_call_that_is_never_waited_for_is_kept);
    tcase_add_test(tests, sends_and_receives_are_numbered_by_peer_and_direction);
    tcase_add_test(tests, a_call_that_never_returns_is_only_in_the_log);
    tcase_add_test(tests, the_log_numbers_the_calls_of_each_group);
    tcase_add_test(tests, the_log_keeps_an_old_call_that_was_new_in_its_place);
}
