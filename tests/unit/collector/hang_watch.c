/* The collector's watch on a job's progress. Ten steps end at 1 s, so the default limit of 10 s is reached at 11 s. */
#include <string.h>

#include "proto/fields.h"
#include "tests/support/peer.h"
#include "tests/unit/unit.h"

#define EXPECT_TOLD(peer, text) ck_assert_msg(strstr(peer_listen(peer), text), "the log is: %s", (peer)->log)

static struct peer ranks[2];

static void get_stuck_in(uint32_t rank, uint32_t size, enum peer_function function)
{
    peer_train(&ranks[rank], rank, size, 10);
    peer_enter(&ranks[rank], 1000, PEER_STEP);
    peer_enter(&ranks[rank], 1000, function);
}

START_TEST(a_job_that_only_waits_is_hung_at_the_limit_and_told_once)
{
    get_stuck_in(0, 1, PEER_LOAD);
    peers_wait_until(ranks, 1, 11000);
    ck_assert_str_eq(peer_listen(ranks), "");
    ck_assert_ptr_null(peer_process(ranks)->hang);

    peers_wait_until(ranks, 1, 60000);
    EXPECT_TOLD(ranks, "the job seems hung: no progress for 10 s; rank 0 is in load");
    ck_assert_str_eq(strchr(ranks->log, '\n'), "\n");
    ck_assert_uint_eq(ranks->stack_requests, 1);
    ck_assert_uint_eq(peer_process(ranks)->hang->since_ns, peer_ns(1000));
    ck_assert_uint_eq(peer_process(ranks)->hang->step, 10);
}

START_TEST(a_hang_that_ends_was_a_stall)
{
    get_stuck_in(0, 1, PEER_LOAD);
    peers_wait_until(ranks, 1, 31000);
    peer_leave(ranks, 31100);
    peer_leave(ranks, 31100);
    peers_wait_until(ranks, 1, 32000);
    EXPECT_TOLD(ranks, "the job is running again, after a stall of 30 s");
    ck_assert_ptr_null(peer_process(ranks)->hang);
    ck_assert_uint_eq(peer_process(ranks)->n_stalls, 1);
    ck_assert_uint_eq(peer_process(ranks)->stalls[0]->end_ns, peer_ns(31100));
}

/* Answers the request for stacks, and returns whether the hang has taken the answer in. */
static bool is_stack_taken(struct peer *peer)
{
    Pb__ThreadStack stack = PB__THREAD_STACK__INIT, *threads = &stack;
    Pb__StackFrame native = PB__STACK_FRAME__INIT, *frames = &native;
    PB_SET(&stack, tid, peer_hello(0).pid);
    stack.native_frames = &frames;
    stack.n_native_frames = 1;
    Pb__Stacks stacks = PB__STACKS__INIT;
    stacks.threads = &threads;
    stacks.n_threads = 1;
    Pb__ToCollector message = PB__TO_COLLECTOR__INIT;
    message.body_case = PB__TO_COLLECTOR__BODY_STACKS;
    message.stacks = &stacks;
    peer_send(peer, &message);
    return peer_process(peer)->hang->position->stacks[0]->n_native_frames == 1;
}

/* _i is how many frames have returned by then: none, the one that waited, or the step's too. */
START_TEST(a_stack_that_was_read_after_the_wait_had_ended_is_left_out)
{
    get_stuck_in(0, 1, PEER_LOAD);
    peers_wait_until(ranks, 1, 11500);
    for (int i = 0; i < _i; i++)
        peer_leave(ranks, 11510);
    ck_assert_int_eq(is_stack_taken(ranks), _i == 0);
}

/* _i is whether its step has ended by then. */
START_TEST(the_stack_of_a_polling_loop_is_taken_until_the_step_ends)
{
    get_stuck_in(0, 1, PEER_LOAD);
    for (uint64_t ms = 1500; ms <= 12000; ms += 500) {
        peers_wait_until(ranks, 1, ms);
        peer_leave(ranks, ms);
        peer_enter(ranks, ms, PEER_LOAD);
    }
    for (int i = 0; i < 2 * _i; i++)
        peer_leave(ranks, 12010);
    ck_assert_int_eq(is_stack_taken(ranks), !_i);
}

START_TEST(the_rank_that_does_not_wait_for_its_peer_is_named)
{
    get_stuck_in(0, 2, PEER_ALL_REDUCE);
    get_stuck_in(1, 2, PEER_LOAD);
    ranks[0].cpu_percent = 100; /* it waits by spinning */
    peers_wait_until(ranks, 2, 15000);
    EXPECT_TOLD(&ranks[0], "; waiting in all_reduce; rank 1 is in load");
    ck_assert_str_eq(peer_listen(&ranks[1]), "");
}

START_TEST(ranks_that_wait_for_another_host_are_not_called_hung)
{
    get_stuck_in(0, 2, PEER_ALL_REDUCE);
    peers_wait_until(ranks, 1, 15000);
    EXPECT_TOLD(ranks, "Ranks on other hosts may be at work");
    ck_assert_ptr_null(strstr(ranks->log, "hung"));
}

START_TEST(a_rank_that_computes_is_at_work_until_it_stops)
{
    get_stuck_in(0, 1, PEER_LOAD);
    ranks->cpu_percent = 90;
    peers_wait_until(ranks, 1, 60000);
    EXPECT_TOLD(ranks, "rank 0 is at work in load");
    ck_assert_ptr_null(peer_process(ranks)->hang);
    ck_assert_int_eq(peer_process(ranks)->pause->kind, PB__PAUSE_KIND__PAUSE_WORK);

    ranks->cpu_percent = 0;
    peers_wait_until(ranks, 1, 75000);
    EXPECT_TOLD(ranks, "seems hung");
    ck_assert_uint_ge(peer_process(ranks)->hang->since_ns, peer_ns(58000));
}

START_TEST(the_trickle_of_a_polling_loop_is_no_work)
{
    get_stuck_in(0, 1, PEER_LOAD);
    ranks->cpu_percent = 2;
    peers_wait_until(ranks, 1, 300000);
    ck_assert_uint_eq(peer_process(ranks)->hang->since_ns, peer_ns(1000));
    ck_assert_ptr_null(strstr(peer_listen(ranks), "running again"));
}

START_TEST(a_job_that_awaits_input_between_steps_is_idle)
{
    peer_train(ranks, 0, 1, 10);
    PB_SET(&ranks->status, awaits_input, true);
    peers_wait_until(ranks, 1, 60000);
    ck_assert_str_eq(peer_listen(ranks), "");
    ck_assert_int_eq(peer_process(ranks)->pause->kind, PB__PAUSE_KIND__PAUSE_IDLE);
}

START_TEST(a_process_that_has_fallen_silent_is_marked)
{
    get_stuck_in(0, 1, PEER_LOAD);
    ranks->is_silent = true;
    peers_wait_until(ranks, 1, 15000);
    ck_assert(peer_process(ranks)->hang->is_unresponsive);
}

START_TEST(time_for_which_the_collector_was_held_up_is_no_hang)
{
    get_stuck_in(0, 1, PEER_LOAD);
    peers_wait_until(ranks, 1, 2000);
    peers_skip_to(100000);
    peers_wait_until(ranks, 1, 110000);
    ck_assert_ptr_null(peer_process(ranks)->hang);
    peers_wait_until(ranks, 1, 112000);
    ck_assert_ptr_nonnull(peer_process(ranks)->hang);
}

START_TEST(long_steps_raise_the_limit)
{
    peer_train(ranks, 0, 1, 0);
    for (uint64_t ms = 0; ms < 50000; ms += 5000) {
        peer_enter(ranks, ms, PEER_STEP);
        peers_wait_until(ranks, 1, ms + 4500);
        peer_leave(ranks, ms + 5000);
    }
    peers_wait_until(ranks, 1, 95000);
    ck_assert_str_eq(peer_listen(ranks), "");
    peers_wait_until(ranks, 1, 105000);
    EXPECT_TOLD(ranks, "no progress for 50 s");
}

TEST_GROUP(hang_watch)
{
    tcase_add_test(tests, a_job_that_only_waits_is_hung_at_the_limit_and_told_once);
    tcase_add_test(tests, a_hang_that_ends_was_a_stall);
    tcase_add_loop_test(tests, a_stack_that_was_read_after_the_wait_had_ended_is_left_out, 0, 3);
    tcase_add_loop_test(tests, the_stack_of_a_polling_loop_is_taken_until_the_step_ends, 0, 2);
    tcase_add_test(tests, the_rank_that_does_not_wait_for_its_peer_is_named);
    tcase_add_test(tests, ranks_that_wait_for_another_host_are_not_called_hung);
    tcase_add_test(tests, a_rank_that_computes_is_at_work_until_it_stops);
    tcase_add_test(tests, the_trickle_of_a_polling_loop_is_no_work);
    tcase_add_test(tests, a_job_that_awaits_input_between_steps_is_idle);
    tcase_add_test(tests, a_process_that_has_fallen_silent_is_marked);
    tcase_add_test(tests, time_for_which_the_collector_was_held_up_is_no_hang);
    tcase_add_test(tests, long_steps_raise_the_limit);
}
