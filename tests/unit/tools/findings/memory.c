/* Memory that grows or runs out, in jobs of several ranks. Real jobs of one are in tests/e2e/report/test_memory.py. */
#include <signal.h>

#include "proto/fields.h"
#include "tests/unit/tools/findings/jobs.h"

#define MIB (UINT64_C(1) << 20)

static uint64_t leaking_ranks;
static uint32_t onset;
static enum counter_id leaking_counter = COUNTER_PRIVATE_BYTES;

static uint64_t level(uint32_t rank, uint32_t step, enum counter_id counter)
{
    uint64_t leaked = leaking_ranks & RANK(rank) && step > onset ? 4 * MIB * (step - onset) : 0;
    return counter == COUNTER_MEMORY_LIMIT    ? 9000 * MIB
           : counter == COUNTER_MEMORY_USED   ? 1000 * MIB
           : counter == leaking_counter       ? 500 * MIB + leaked
           : counter == COUNTER_PRIVATE_BYTES ? 500 * MIB
                                              : 0;
}

START_TEST(one_ranks_growth_has_its_first_step_and_the_time_left)
{
    leaking_ranks = RANK(2);
    onset = LENGTHS[_i].onset;
    healthy_job((struct outline){.ranks = 4, .steps = LENGTHS[_i].steps, .level = level});
    ck_assert_str_eq(verdict(), phrase("memory rank 2 step %u", onset));
    ck_assert_double_eq(evidence_number(0, "growth.per_step"), 4 * MIB);
    ck_assert_str_eq(evidence(0, "growth.steps_left"), "2000");
    ck_assert_double_eq_tol(evidence_number(0, "growth.time_left_ms"), 2000 * 101, 2000);
    ck_assert_str_eq(verdict_of((struct selection){.has_steps = true, .end_step = onset}), "");
}

START_TEST(the_ranks_of_a_host_reach_its_limit_together)
{
    leaking_ranks = ~UINT64_C(0);
    onset = 10;
    healthy_job((struct outline){.ranks = 4, .per_host = 2, .steps = 100, .level = level});
    ck_assert_str_eq(verdict(), "memory step 10");
    ck_assert_str_eq(evidence(0, "growth.steps_left"), "1000");
}

START_TEST(tensors_that_only_replace_unseen_ones_are_no_leak)
{
    leaking_ranks = RANK(0);
    leaking_counter = COUNTER_HOST_TENSORS;
    healthy_job((struct outline){.ranks = 1, .steps = 100, .level = level});
    ck_assert_str_eq(verdict(), "");
}

/* The process grows by 4 MiB a step. */
static const struct {
    uint32_t onset, tensor_mib;
    bool blames_tensors;
} AFTER_ATTACH[] = {{10, 3, true}, {45, 3, false}, {10, 1, false}};
static uint64_t tensor_mib;

static uint64_t level_after_attach(uint32_t rank, uint32_t step, enum counter_id counter)
{
    return counter == COUNTER_HOST_TENSORS ? tensor_mib * MIB * (step + 1) : level(rank, step, counter);
}

static void mark_attached(Pb__Process *process, uint32_t rank)
{
    (void)rank;
    PB_SET(process, attached, true);
}

START_TEST(after_an_attach_tensors_leak_only_if_the_process_grows_in_step)
{
    leaking_ranks = RANK(0);
    onset = AFTER_ATTACH[_i].onset;
    tensor_mib = AFTER_ATTACH[_i].tensor_mib;
    healthy_job((struct outline){.ranks = 1, .steps = 100, .level = level_after_attach, .amend = mark_attached});
    bool blames_tensors = AFTER_ATTACH[_i].blames_tensors;
    ck_assert_ptr_nonnull(strstr(verdict(), "memory"));
    ck_assert_double_eq(evidence_number(0, "growth.per_step"), (blames_tensors ? tensor_mib : 4) * MIB);
}

static bool is_kernels_doing;

static void kill_rank_1(Pb__Process *process, uint32_t rank)
{
    static Pb__MemoryPlace place = PB__MEMORY_PLACE__INIT;
    static Pb__MemoryHolder line = PB__MEMORY_HOLDER__INIT, *lines = &line;
    static Pb__MemoryMoment last = PB__MEMORY_MOMENT__INIT;
    static Pb__MemoryPool pool = PB__MEMORY_POOL__INIT, *pools = &pool;
    place.function = "gather";
    place.file = "eval.py";
    PB_SET(&place, line, 14);
    line.place = &place;
    PB_SET(&line, last_bytes, 2000 * MIB);
    PB_SET(&last, bytes, 2500 * MIB);
    pool.last = &last;
    pool.lines = &lines;
    pool.n_lines = 1;
    process->memory_pools = &pools;
    process->n_memory_pools = 1;
    PB_SET(process, was_oom_killed, is_kernels_doing && rank == 1);
}

START_TEST(a_kill_is_for_lack_of_memory_only_if_the_kernel_says_so)
{
    is_kernels_doing = _i;
    struct sketch *job = healthy_job((struct outline){.ranks = 2, .steps = 20, .amend = kill_rank_1});
    sketch_fate(job, (struct fate){.ranks = RANK(1), .signal = SIGKILL, .stack = "load (data.py:9)"});
    ck_assert_str_eq(verdict(), _i ? "death rank 1 step 20 load data.py:9; memory rank 1 step 20 gather eval.py:14"
                                   : "death rank 1 step 20 load data.py:9");
}

TEST_GROUP(memory)
{
    ADD_FOR_EACH_LENGTH(tests, one_ranks_growth_has_its_first_step_and_the_time_left);
    tcase_add_test(tests, the_ranks_of_a_host_reach_its_limit_together);
    tcase_add_test(tests, tensors_that_only_replace_unseen_ones_are_no_leak);
    tcase_add_loop_test(tests, after_an_attach_tensors_leak_only_if_the_process_grows_in_step, 0, 3);
    tcase_add_loop_test(tests, a_kill_is_for_lack_of_memory_only_if_the_kernel_says_so, 0, 2);
}
