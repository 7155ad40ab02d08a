/* Which calls of a model bring samples. An `input` has a module, flags and sizes. */
#include <stdio.h>

#include "tests/support/script.h"
#include "tests/unit/unit.h"

#define PASS(input) "forward( input=" input " 2 ) "
#define IMAGES "1,3,8,3,32"
#define FIRST_STEP "new_optimizer:0 fetch:1 " UPDATE

START_TEST(a_matrix_of_ids_is_samples_and_tokens)
{
    ck_assert_str_eq(tell("3x[ fetch:1 " PASS("1,7,4,16") "backward:3 " STEP_OF(1) "]")->steps,
                     "3x " PLAIN_STEP " samples=4 tokens=64");
}

START_TEST(an_unclear_axis_still_has_tokens)
{
    ck_assert_str_eq(tell("3x[ fetch:1 " PASS("1,15,35,20") "backward:3 " STEP_OF(1) "]")->steps,
                     "3x " PLAIN_STEP " tokens=700");
}

START_TEST(accumulation_adds_up_from_any_line)
{
    ck_assert_str_eq(tell("new_optimizer:0 3x[ #1 fetch:1 " PASS(IMAGES) "backward:3 fetch:1 #2 " PASS(
                              IMAGES) "backward:3 " STEP_OF(1) "]")
                         ->steps,
                     "3x data=2 forward=4 backward=6 optimizer=4 samples=16");
}

START_TEST(a_teacher_and_a_second_view_add_nothing)
{
    const char *script = FIRST_STEP "2x[ #1 fetch:1 " PASS("2,0,8,3,32") "#2 " PASS(IMAGES) "#3 " PASS(IMAGES) //
        "#0 backward:3 " STEP_OF(1) "]";
    ck_assert_str_eq(tell(script)->steps, PLAIN_STEP " | 2x data=1 forward=6 backward=3 optimizer=4 samples=8");
}

START_TEST(a_generator_counts_once_in_a_step_of_two_updates)
{
    const char *script = "3x[ #1 fetch:1 " PASS("1,3,8,100") "#2 " PASS("2,3,8,3,32") "backward:3 " STEP_OF(1) //
        "#3 " PASS("1,3,8,100") "#4 " PASS("2,3") "backward:3 " STEP_OF(2) "]";
    ck_assert_str_eq(tell(script)->steps, "3x data=1 forward=8 backward=6 optimizer=8 samples=8");
}

START_TEST(passes_that_wait_for_their_backward_passes_each_count)
{
    ck_assert_str_eq(tell(FIRST_STEP "2x[ fetch:1 3x[ " PASS(IMAGES) "] 3x[ backward:3 ] " STEP_OF(1) "]")->steps,
                     PLAIN_STEP " | 2x data=1 forward=6 backward=9 optimizer=4 samples=24");
}

START_TEST(evaluation_brings_no_samples)
{
    const char *const evaluations[] = {PASS("1,0,64,3,32"), PASS("1,1,64,3,32")};
    char script[RESULT_BYTES];
    snprintf(script, sizeof script, "2x[ fetch:1 " PASS(IMAGES) "backward:3 " STEP_OF(1) "3x[ fetch:1 %s ] ]",
             evaluations[_i]);
    ck_assert_str_eq(tell(script)->steps, "2x " PLAIN_STEP " samples=8");
}

START_TEST(a_job_that_only_infers_counts_each_batch)
{
    ck_assert_str_eq(tell("3x[ fetch:1 " PASS("1,0,8,3,32") "]")->steps, "3x data=1 forward=2 samples=8");
}

TEST_GROUP(batches)
{
    tcase_add_test(tests, a_matrix_of_ids_is_samples_and_tokens);
    tcase_add_test(tests, an_unclear_axis_still_has_tokens);
    tcase_add_test(tests, accumulation_adds_up_from_any_line);
    tcase_add_test(tests, a_teacher_and_a_second_view_add_nothing);
    tcase_add_test(tests, a_generator_counts_once_in_a_step_of_two_updates);
    tcase_add_test(tests, passes_that_wait_for_their_backward_passes_each_count);
    tcase_add_loop_test(tests, evaluation_brings_no_samples, 0, 2);
    tcase_add_test(tests, a_job_that_only_infers_counts_each_batch);
}
