/* A few lines describe a job, and the sketch writes the summaries that its collectors would have. For the tests of the
 * reader and of what is built on it. Each test has a process of its own, so nothing here is ever freed.
 *
 *     struct sketch *job = sketch_job((struct outline){.ranks = 4, .steps = 100});
 *     sketch_work(job, (struct work){"train (train.py:12)", PHASE_FORWARD, .ms = 40});
 *     sketch_work(job, (struct work){"read_shard (data.py:27)", PHASE_DATA, .ms = 30, .ranks = RANK(2)});
 *     ck_assert_str_eq(verdict(), "straggler rank 2 read_shard data.py:27; ...");
 *
 * A stack is written as "train (train.py:12) > read_shard (data.py:27)". A file under torch/ is torch's, one under
 * site-packages/ is another package's, one under python/ is the standard library's, and any other is the user's. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "collector/format/phase.h"
#include "proto/counters.h"
#include "proto/store.pb-c.h"

/* For a set of ranks, in which 0 means all. */
#define RANK(number) (UINT64_C(1) << (number))
#define ALL_BUT(number) (~RANK(number))

enum {
    SKETCH_START_S = 1700000000,
    SKETCH_STARTUP_S = 2,
    MAX_SKETCHED_TRAININGS = 4
};

enum recording_state {
    RECORDING_CLOSED,
    RECORDING_LIVE,
    RECORDING_CUT_OFF, /* its processes have no ending, and nobody writes any more */
};

/* A step is each rank's work, and then an all_reduce in which it waits for the slowest. */
struct outline {
    uint32_t ranks, steps;
    uint32_t per_host, first_host; /* all on one by default */
    uint32_t stages;               /* of a pipeline, each with as many ranks in a row. Its bubble is `transfer_ms` */
    uint32_t absent_ranks;         /* are in the group, and not in the run */
    const char *script;            /* train.py by default */
    uint32_t arguments;            /* stands for the command line */
    double start_s, skew_s;        /* each host's clock is that much ahead of the one before */
    double transfer_ms;            /* of the all_reduce; 1 by default */
    uint32_t repeated_reductions;  /* in each step */
    bool has_gpu, has_workers;     /* a loader's, one for each rank */
    bool ends_first_step_late;     /* so its window has the second step's time too */
    bool runs_apart;               /* with no all_reduce */
    bool has_no_group;             /* a lone process, which claims no rank */
    enum recording_state recording;
    /* Of each host, if it has samples: how many it has, and how many are kept busy by whom. */
    struct {
        uint32_t all;
        double ranks, helpers, others;
    } cores;
    /* The level of a counter at the end of a step, or 0. May be NULL. */
    uint64_t (*level)(uint32_t rank, uint32_t step, enum counter_id counter);
    /* Has the last word on the description of each process. May be NULL. */
    void (*amend)(Pb__Process *process, uint32_t rank);
    /* A process's later trainings. */
    struct {
        uint32_t first_step;
        const char *earlier_exception; /* ended the one before, and was caught */
    } trainings[MAX_SKETCHED_TRAININGS];
};

enum work_state {
    WORK_RUNNING,
    WORK_ASLEEP,
    WORK_WITHOUT_CORE,
    WORK_SYNC,  /* PHASE_GPU_WAIT without this is a launch that blocks */
    WORK_STALL, /* asleep, for so long that the collector took it for a hang */
};

/* Time that some ranks spend on one line in some steps. It varies by a few in a thousand. A `~` before a function of
 * the stack says that it has been shed. */
struct work {
    const char *stack;
    enum phase
        phase; /* or one of the call tree's: compilation, or evaluation, which lies in the step and is no part of it */
    double ms;
    enum work_state state;
    uint64_t ranks;
    bool is_on_random_rank;   /* in each step, on one of them all */
    uint32_t from, to, every; /* all steps by default */
    double gpu_idle_ms; /* for the rest of `ms` the GPU computes what this line launched. Under a checkpoint or logging,
                           that is the forward pass's */
    bool is_in_worker;  /* so it is no part of the rank's step */
    uint32_t thread;    /* other than the one that runs the steps, from 1: nor is this */
    double growth_ms;   /* what each step from `from` on adds to `ms` */
    bool makes_deep;    /* it is the cost of recording operators */
    uint32_t outer_frames; /* so many of the stack's are in no phase */
};

enum fate_pause {
    FATE_NO_PAUSE,
    FATE_HUNG,
    FATE_AT_WORK,
    FATE_WAITS_FOR_WORK, /* another process's */
};

/* Where some ranks go after their last step, and how they end. By default they exit with 0 at once. */
struct fate {
    uint64_t ranks;
    bool is_of_worker;
    uint32_t missed_steps; /* it stops so many before the others */
    double after_s;
    int code, signal;
    bool has_ended; /* though its recording is not closed */
    bool was_done, was_detached;

    const char *stack;
    bool is_asleep, waits_for_loader, is_unresponsive;
    const char *waits_in; /* a collective that it has called */
    uint64_t bytes;       /* of that */
    const char *unfinished_kernel;
    enum fate_pause pause; /* from its last step on */

    const char *exception;        /* raised at `stack`, just before the end */
    const char *thread_exception; /* of which a thread named prefetch died, in the last step */
};

/* What NVML says of some ranks' GPUs, which are otherwise healthy at 1,410 MHz. It changes no kernel's time. */
struct gpu_state {
    uint64_t ranks;
    uint32_t from, to; /* all steps by default */
    float clock_mhz, power_limit_w;
    unsigned reasons; /* bits, by enum throttle */
    bool is_idle;
    uint32_t xid; /* in place of those: it comes so long after step `from` has begun */
    double after_s;
};

struct sketch;

/* Adds a job to the run that is being sketched, with a part of its own on each of its hosts. */
struct sketch *sketch_job(struct outline outline);
void sketch_work(struct sketch *job, struct work work);
/* A later one replaces an earlier one, for the ranks that both name. */
void sketch_fate(struct sketch *job, struct fate fate);

/* Without any, NVML was not read. A later one has the last word. */
void sketch_gpu(struct sketch *job, struct gpu_state state);

/* Writes the jobs so far into the test's folder, once, and returns the run's path. The next job begins another run. */
const char *sketch_write(void);
