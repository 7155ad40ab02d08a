/* A process's steps: what is known of them, and the events by which the rest of the timeline learns of them. */
#pragma once

#include <stdbool.h>

#include "collector/format/phase.h"
#include "proto/counters.h"

struct timeline;
struct thread;

enum {
    MAX_OPTIMIZERS = 8,
    MAX_SITES = 16,
    MAX_FETCH_SITES = 8,
    RECENT_STEPS = 1024,
    STEPS_IN_MEDIAN = 31
};

/* What ends steps, the weakest first. See beats.c. */
enum beat {
    BEAT_PASS,
    BEAT_BATCH,
    BEAT_BACKWARD,
    BEAT_UPDATE /* or a name */
};

struct account {
    uint64_t phases_ns[FINE_PHASE_COUNT];
    uint64_t compile_ns;
};

/* How far one thread is through a step. steps.c says how it moves. */
struct stepper {
    bool started, has_trained;
    uint64_t start_ns, settled_ns;
    struct account account;
    uint64_t counters[COUNTER_COUNT]; /* since the last end, even one that is only pending */

    bool end_is_pending;
    uint64_t pending_ns;
    struct account at_pending;
    uint64_t counters_at_pending[COUNTER_COUNT];
    /* A weaker beat's possible end. Nothing else hears of it, since in most jobs none comes to be a step. */
    uint64_t noted_ns;
    struct account at_noted;
    bool noted_stands_alone, has_ended_step;

    /* The steps that it has ended since the one of this number, in case they turn out to be one. */
    uint32_t series_step;
    uint64_t series_ns;
    struct account series;

    uint64_t sites[MAX_SITES], fetch_sites[MAX_FETCH_SITES]; /* of this step's beats and fetches; 0 is none */
    uint64_t pass_ns, backward_ns, fetch_ns;
    uint64_t optimizers[MAX_OPTIMIZERS], latest_optimizer;
    unsigned optimizer_count, optimizers_stepped; /* the second is a set of indexes into `optimizers` */
    bool optimizer_is_known, stepped_in_backward, joins_last_step;
    uint32_t calls, usual_calls,
        calls_in_update; /* of optimizers: in this step, in the last, and on the same gradients */
    bool has_passed;     /* or fetched, since an optimizer was last called */
    bool has_gradients;

    /* Those that it has ended while another thread led, and how many of them since the process's count last grew. */
    uint32_t side_steps, lone_steps, steps_beside;

    uint64_t iteration_ns;
    struct account at_iteration;
    bool fetches, saw_forward, saw_training, ended_step, in_eval_mode;
    bool is_of_loader, saw_gradless_pass;
};

/* A step that has ended, and is not yet in the summaries. */
struct ended_step {
    uint32_t index;
    uint64_t start_ns, end_ns, sync_ns, resident_bytes, run_delay_ns;
    uint64_t evaluation_ns; /* between its start and its end */
    bool is_deep;
    struct account account;
    uint64_t counters[COUNTER_COUNT];
};

struct step_span {
    uint64_t start_ns, end_ns, duration_ns;
};

struct step_end {
    const struct ended_step *step;
    uint64_t now_ns;    /* at which the end became final */
    uint64_t median_ns; /* of the steps before it */
    bool is_unusual;
};

/* Each is told at once, in the middle of the record that causes it. */
struct step_events {
    /* An optimizer or a marker has finished, on `thread` or in a turn for it. That may prove not to be the end. */
    void (*may_have_ended)(struct timeline *timeline, const struct thread *thread, uint64_t now_ns);
    /* The step has been counted. */
    void (*ended)(struct timeline *timeline, const struct step_end *end);
    /* This time of the lead thread is in no step's phases, as evaluation is. */
    void (*time_left_out)(struct timeline *timeline, uint64_t from_ns, uint64_t to_ns);
    /* The steps from now on are another model's. */
    void (*model_changed)(struct timeline *timeline, uint64_t now_ns);
};

struct step_log {
    const struct step_events *events;
    char *marker;          /* the value of LIBPROF_STEP */
    bool are_named;        /* by that or by a rule, so that optimizers end none */
    struct thread *thread; /* that runs them */
    enum beat beat;
    bool expects_optimizer;
    uint32_t count;
    uint32_t lead_in;         /* the first so many have turned out to be none */
    uint32_t training_origin; /* the first of the present training, which may be yet to be counted */
    uint64_t first_ns;
    struct step_span *recent; /* the last RECENT_STEPS, by index modulo that */
    uint64_t level_ns;        /* the median step, when that last changed clearly */
    uint64_t startup_import_ns, startup_compile_ns;
    uint64_t later_import_ns, later_compile_ns; /* start-up too, if the steps so far turn out to be none */
    uint64_t idle_ns, early_idle_ns, idle_since_ns;
    struct {
        uint32_t threads;
        uint64_t steps, total_ns;
    } side;
    uint64_t resident_bytes, run_delay_ns, levels[COUNTER_COUNT]; /* as last reported */
};

/* Time is added to the phase of the innermost frame, so settle before that changes. */
void steps_settle(struct timeline *timeline, struct thread *thread);
void steps_settle_until(struct timeline *timeline, struct thread *thread, uint64_t now);
void steps_begin(struct thread *thread);
/* A value of a counter, whose id may be unknown. */
void steps_count(struct timeline *timeline, uint64_t counter, uint64_t value);
void steps_fetch(struct timeline *timeline, struct thread *thread, bool is_loader);
void steps_switch_mode(struct timeline *timeline, struct thread *thread, bool to_evaluation);
/* The time since the account was `earlier`. No step has ended in it. */
void steps_leave_out_evaluation(struct timeline *timeline, struct thread *thread, uint64_t since_ns,
                                const struct account *earlier, uint64_t batches);

/* Two ways to say that the step may end here. One that `stands_alone` is a step even if no other follows. */
bool steps_may_end(struct timeline *timeline, struct thread *thread);
void steps_note_end(struct thread *thread, bool stands_alone);
/* Ends the step where it last might have, if anywhere. */
void steps_close(struct timeline *timeline, struct thread *thread);

/* The steps so far were none. Their time is the open step's, or is start-up, or makes one step that has now ended. */
void steps_reopen(struct timeline *timeline, struct thread *thread);
void steps_discard(struct timeline *timeline, struct thread *thread);
void steps_fold(struct timeline *timeline, struct thread *thread);
void steps_forget_beats(struct stepper *stepper);

void steps_end_now(struct timeline *timeline, struct thread *thread);
void steps_interrupt(struct thread *thread);
void steps_finish(struct timeline *timeline, struct thread *thread);

static inline uint32_t steps_shown(const struct step_log *log)
{
    return log->count - log->lead_in;
}

static inline bool steps_only_infer(const struct step_log *log)
{
    return log->beat <= BEAT_BATCH;
}

static inline bool steps_have_trained(const struct step_log *log)
{
    return steps_shown(log) && !steps_only_infer(log);
}

/* Every optimizer has stepped, and as often as in the step before. */
static inline bool steps_look_complete(const struct stepper *stepper)
{
    return stepper->optimizers_stepped == (1U << stepper->optimizer_count) - 1 &&
           stepper->calls >= stepper->usual_calls;
}

/* The step that has all but ended, if there is one. */
bool steps_preview(const struct timeline *timeline, struct ended_step *step);
/* -1 before the first. */
int32_t steps_index_at(const struct timeline *timeline, uint64_t time_ns);
uint64_t steps_median_ns(const struct timeline *timeline);
/* With one whose end is only pending. */
uint32_t steps_ended(const struct timeline *timeline);
/* The step from which warm-up is reckoned. */
uint32_t steps_first_of_training(const struct timeline *timeline);
