/* Where the job takes the turns of its loop to end, and which of them are deep. */
#include "preload/sources/python/turns.h"

#include <stdio.h>
#include <string.h>

#include "preload/recorder/slots.h"
#include "preload/sources/operators/schedule.h"
#include "tests/unit/unit.h"

static struct writer writer;
static char told[256];

static void mark_turn(struct writer *thread, uint64_t turns)
{
    (void)thread;
    snprintf(told + strlen(told), sizeof told - strlen(told), "%d", (int)turns);
}

/* A capital is an optimizer's update, `b` a backward pass, `+` a new optimizer, and another letter a module's call.
 * Gives the same, with each turn's number where it begins. */
static const char *turns_of(const char *loop)
{
    static const char IDENTITIES[128];
    turns_forget();
    slots.on_turn = mark_turn;
    memset(told, 0, sizeof told);
    for (const char *word = loop; *word; word++) {
        bool is_module = *word > 'b';
        if (is_module)
            turns_pass_begins(&writer, &IDENTITIES[(int)*word]);
        told[strlen(told)] = *word;
        if (*word == '+') {
            turns_optimizer_is_built();
        } else if (*word == 'b') {
            turns_backward_ends(&writer);
        } else if (!is_module) {
            turns_update_begins(&writer, &IDENTITIES[(int)*word]);
            turns_update_ends(&writer);
        }
    }
    return told;
}

START_TEST(a_turn_ends_when_every_optimizer_has_stepped)
{
    ck_assert_str_eq(turns_of("+mbmbAmbmbA"), "+0mbmbA1mbmbA2");
    ck_assert_str_eq(turns_of("+bABbABbAB"), "+bA1BbAB2bAB3");
    ck_assert_str_eq(turns_of("+bDbGbDbGbDbG"), "+bD1bGbDbG2bDbG3");
    ck_assert_str_eq(turns_of("+bAAAbAAAbA"), "+bA1AAbA2AAbA3");
}

START_TEST(one_that_has_stopped_is_waited_for_only_so_long)
{
    ck_assert_str_eq(turns_of("+bABbAbAbAbAbAbAbAbAbAbAbAbAbAbAbAbAbAbA"),
                     "+bA1BbAbAbAbAbAbAbAbAbAbAbAbAbAbAbAbAbA2bA3");
}

START_TEST(with_no_optimizer_it_is_a_backward_pass_or_a_module_that_comes_again)
{
    ck_assert_str_eq(turns_of("mlbmlbmlb"), "0mlb1mlb2mlb3");
    ck_assert_str_eq(turns_of("xmlmlml"), "0xml1ml2ml");
}

static unsigned deep_turns(struct schedule *schedule, uint64_t turns, uint32_t period)
{
    unsigned count = 0;
    for (uint64_t turn = 0; turn < turns; turn++)
        count += schedule_takes(schedule, turn, period);
    return count;
}

START_TEST(deep_turns_come_early_and_then_ever_more_seldom)
{
    ck_assert_uint_eq(deep_turns(&(struct schedule){0}, 2, 0), 0);
    ck_assert_uint_eq(deep_turns(&(struct schedule){0}, 3, 0), 1);
    ck_assert_uint_eq(deep_turns(&(struct schedule){0}, 1000, 0), 6);
    ck_assert_uint_le(deep_turns(&(struct schedule){0}, 1000000, 0), 64);
    ck_assert_uint_eq(deep_turns(&(struct schedule){0}, 1000, 10), 100);
    ck_assert_uint_eq(deep_turns(&(struct schedule){0}, 1000, 1), 1000);
}

START_TEST(a_sweep_of_short_trainings_pays_no_more)
{
    struct schedule schedule = {0};
    unsigned count = 0;
    for (int training = 0; training < 1000; training++)
        count += deep_turns(&schedule, 10, 0);
    ck_assert_uint_le(count, FREE_EARLY_TURNS + 10000 / SHORTEST_GAP);
}

TEST_GROUP(turns)
{
    tcase_add_test(tests, a_turn_ends_when_every_optimizer_has_stepped);
    tcase_add_test(tests, one_that_has_stopped_is_waited_for_only_so_long);
    tcase_add_test(tests, with_no_optimizer_it_is_a_backward_pass_or_a_module_that_comes_again);
    tcase_add_test(tests, deep_turns_come_early_and_then_ever_more_seldom);
    tcase_add_test(tests, a_sweep_of_short_trainings_pays_no_more);
}
