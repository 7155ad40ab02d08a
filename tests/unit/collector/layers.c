/* The time of layers. Times are in microseconds. */
#include "collector/format/layer_part.h"
#include "proto/fields.h"
#include "tests/support/story.h"
#include "tests/unit/unit.h"

/* Ids after those of the story's own names. */
enum {
    NET = 1000,
    WRAPPED_NET,
    FIRST,
    SECOND,
    SHARED
};

static struct story story;
static uint64_t now;

static void begin(void)
{
    static const char *const PATHS[] = {"", "", "first", "second", "first.shared"};
    story_begin(&story);
    now = 0;
    for (uint32_t id = NET; id <= SHARED; id++) {
        Pb__Name name = PB__NAME__INIT;
        PB_SET(&name, id, id);
        PB_SET(&name, kind, PB__NAME_KIND__NAME_LAYER);
        PB_SET(&name, frame, MODULE);
        PB_SET_TEXT(&name, text, PATHS[id - NET]);
        PB_SET_TEXT(&name, module, id <= WRAPPED_NET ? "Net" : "Block");
        PB_SET_TEXT(&name, file, "Net");
        timeline_define(story.timeline, &name);
    }
}

static void enter(uint32_t name, uint64_t own_us)
{
    story_enter(&story, MAIN_RING, now, (enum actor)name);
    now += own_us;
}

static void leave(void)
{
    story_leave(&story, MAIN_RING, now);
}

static void call(uint32_t name, uint64_t us)
{
    enter(name, us);
    leave();
}

static void update(void)
{
    call(ENGINE, 100);
    story_optimizer(&story, MAIN_RING, now, now + 10);
    now += 10;
}

struct found {
    uint64_t calls, total_us, self_us;
};

static struct found part_of(const char *path, enum layer_part part)
{
    struct found sum = {0};
    ARRAY_EACH (slot, &story.windows) {
        const Pb__Window *window = *slot;
        for (size_t i = 0; i < window->n_names; i++) {
            const Pb__Name *name = window->names[i];
            if (name->kind == PB__NAME_KIND__NAME_LAYER && name->line == part && name->text.len == strlen(path) &&
                (!path[0] || memcmp(name->text.data, path, strlen(path)) == 0))
                sum = (struct found){sum.calls + window->calls[i], sum.total_us + window->total_ns[i] / 1000,
                                     sum.self_us + window->self_ns[i] / 1000};
        }
    }
    return sum;
}

static void expect(const char *path, enum layer_part part, struct found wanted)
{
    struct found found = part_of(path, part);
    ck_assert_msg(memcmp(&found, &wanted, sizeof found) == 0, "'%s' has %zu calls, %zu us and %zu of its own", path,
                  (size_t)found.calls, (size_t)found.total_us, (size_t)found.self_us);
}

START_TEST(a_shared_layer_counts_in_each_of_its_callers_and_a_wrapper_is_no_second_call)
{
    begin();
    for (int step = 0; step < 4; step++) {
        enter(WRAPPED_NET, 1);
        enter(NET, 2);
        enter(FIRST, 10);
        call(SHARED, 5);
        leave();
        enter(SECOND, 20);
        call(SHARED, 7);
        leave();
        leave();
        leave();
        update();
    }
    story_end(&story, now);
    expect("", LAYER_FORWARD, (struct found){4, 4 * 45, 4 * 3});
    expect("first", LAYER_FORWARD, (struct found){4, 4 * 15, 4 * 10});
    expect("second", LAYER_FORWARD, (struct found){4, 4 * 27, 4 * 20});
    expect("first.shared", LAYER_FORWARD, (struct found){8, 4 * 12, 4 * 12});
    ck_assert_uint_eq(story_time_us(&story, "_call_impl", "train"), 4 * 45);
    story_free(&story);
}

START_TEST(a_layer_within_itself_counts_each_moment_once)
{
    begin();
    enter(FIRST, 1);
    enter(SECOND, 2);
    call(FIRST, 4);
    leave();
    leave();
    update();
    story_end(&story, now);
    expect("first", LAYER_FORWARD, (struct found){2, 7, 5});
    story_free(&story);
}

START_TEST(waiting_garbage_and_compiling_are_no_part_of_a_layer)
{
    begin();
    enter(NET, 10);
    call(ALL_REDUCE, 100);
    call(COLLECTION, 100);
    call(SYNC, 100);
    enter(COMPILE, 100);
    call(FIRST, 100);
    leave();
    now += 5;
    leave();
    update();
    story_end(&story, now);
    expect("", LAYER_FORWARD, (struct found){1, 15, 15});
    expect("first", LAYER_FORWARD, (struct found){0});
    story_free(&story);
}

START_TEST(evaluation_and_what_follows_the_last_step_do_not_count)
{
    begin();
    for (int step = 0; step < 8; step++) {
        call(FETCH, 1);
        call(NET, 10);
        update();
        if (step % 4 != 3)
            continue;
        call(EVAL_MODE, 1);
        for (int batch = 0; batch < 3; batch++) {
            call(FETCH, 1);
            call(NET, 1000);
        }
        call(TRAIN_MODE, 1);
    }
    call(NET, 1000);
    story_end(&story, now);
    expect("", LAYER_FORWARD, (struct found){8, 80, 80});
    story_free(&story);
}

START_TEST(a_second_run_in_an_ordinary_backward_pass_is_no_forward_pass)
{
    begin();
    call(FIRST, 10);
    enter(ENGINE, 1);
    call(FIRST, 10);
    leave();
    story_optimizer(&story, MAIN_RING, now, now + 10);
    story_end(&story, now + 10);
    expect("first", LAYER_FORWARD, (struct found){1, 10, 10});
    expect("first", LAYER_BACKWARD, (struct found){0});
    story_free(&story);
}

/* `_i` says whether the records come before or after the step has ended. */
START_TEST(a_kernel_counts_in_the_layer_that_launched_it_unless_it_communicates)
{
    begin();
    enter(NET, 1);
    enter(FIRST, 1);
    uint32_t product = story_launch(&story, MAIN_RING, now, now + 1, LAUNCH);
    uint32_t exchange = story_launch(&story, MAIN_RING, now + 1, now + 2, LAUNCH);
    now += 200;
    leave();
    leave();
    if (_i)
        update();
    story_record(&story, now, product, GEMM, 10, 50);
    story_record(&story, now, exchange, NCCL_KERNEL, 50, 150);
    if (!_i)
        update();
    story_end(&story, now);
    expect("", LAYER_FORWARD_GPU, (struct found){0, 40, 0});
    expect("first", LAYER_FORWARD_GPU, (struct found){0, 40, 40});
    story_free(&story);
}

TEST_GROUP(layers)
{
    tcase_add_test(tests, a_shared_layer_counts_in_each_of_its_callers_and_a_wrapper_is_no_second_call);
    tcase_add_test(tests, a_layer_within_itself_counts_each_moment_once);
    tcase_add_test(tests, waiting_garbage_and_compiling_are_no_part_of_a_layer);
    tcase_add_test(tests, evaluation_and_what_follows_the_last_step_do_not_count);
    tcase_add_test(tests, a_second_run_in_an_ordinary_backward_pass_is_no_forward_pass);
    tcase_add_loop_test(tests, a_kernel_counts_in_the_layer_that_launched_it_unless_it_communicates, 0, 2);
}
