/* Noticing that a job has made no progress for too long, and which kind of pause that is: it is idle, at work, or only
 * waits. The last is a hang, and where each process stands is saved before the launcher kills any. A hang that ends was
 * a stall. */
#include <utlist.h>

#include "collector/format/culprit.h"
#include "collector/server/policies/hangs.h"
#include "collector/server/policies/policy.h"
#include "collector/server/policies/work_meter.h"
#include "collector/support/message.h"
#include "proto/arch/clock.h"
#include "proto/fields.h"

enum {
    SHORTEST_HANG_S = 10,
    STEPS_IN_A_HANG = 10,
    /* A process sends its status twice a second, and we look about as often. */
    UNRESPONSIVE_AFTER_S = 4,
    HELD_UP_AFTER_S = 2,
    MAX_STALLS = 4,
    MAX_BREAKS = 64,
};

/* What one look at all of a job's processes shows. */
struct hang_survey {
    uint64_t progress_ns, limit_ns;
    uint64_t heard_until_ns; /* we know what every process has used up to here */
    bool expects_progress, has_stepped_on, hang_remains;
};

static struct hang_watch *watch_of(struct host_job *job)
{
    static const struct state_key key = {sizeof(struct hang_watch)};
    return state_of(&job->states, &key);
}

static uint64_t later_of(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static bool is_unresponsive(const struct client *client, uint64_t now_ns)
{
    return later_of(client->heard_ns, client->recording->process.start_ns) + UNRESPONSIVE_AFTER_S * NS_PER_S < now_ns;
}

static bool owes_progress(const struct client *client, struct timeline_pulse pulse)
{
    const Pb__Status *status = client_status(client);
    /* No other thread can run, so whatever the holder is doing, all the rest wait for it. */
    if (pulse.wait || status->gil_is_held)
        return true;
    if (status->awaits_input && !pulse.is_mid_step)
        return false;
    return pulse.outlook == OUTLOOK_TRAINS ||
           (status->has_group_rank && (pulse.outlook == OUTLOOK_STARTING || pulse.outlook == OUTLOOK_HOLDS_MODEL));
}

static struct hang_survey survey_job(struct host_job *job, uint64_t now_ns)
{
    struct hang_watch *watch = watch_of(job);
    struct hang_survey survey = {.limit_ns = SHORTEST_HANG_S * NS_PER_S, .heard_until_ns = now_ns};
    bool has_trainer = false, has_starter = false, has_starting_rank = false, has_server = false;
    const struct client *client;
    DL_FOREACH (job->clients, client) {
        const Pb__Process *process = &client->recording->process;
        struct timeline_pulse pulse = timeline_pulse(client->recording->timeline);
        watch->someone_failed |= pulse.exception_ns > watch->seen_ns;
        if (!is_unresponsive(client, now_ns) && client->heard_ns < survey.heard_until_ns)
            survey.heard_until_ns = client->heard_ns;
        if (client_status(client)->has_worker_id)
            continue;
        bool owes = owes_progress(client, pulse);
        survey.expects_progress |= owes;
        /* A launcher has torch too, and outlives its ranks. */
        bool is_starting = pulse.outlook == OUTLOOK_STARTING && !client_status(client)->awaits_input &&
                           process->start_ns > watch->trainer_ended_ns;
        has_starter |= is_starting;
        has_starting_rank |= is_starting && client_status(client)->has_rank;
        has_server |= pulse.outlook == OUTLOOK_IDLE || pulse.outlook == OUTLOOK_HOLDS_MODEL ||
                      client_status(client)->awaits_input;
        survey.hang_remains |= process->hang && (owes || is_starting);
        survey.has_stepped_on |= process->hang && pulse.steps > process->hang->position->step;
        has_trainer |= pulse.has_trained;
        if (pulse.progress_ns <= now_ns + NS_PER_S)
            survey.progress_ns = later_of(survey.progress_ns, pulse.progress_ns);
        survey.limit_ns = later_of(survey.limit_ns, STEPS_IN_A_HANG * pulse.median_step_ns);
    }
    watch->has_stepped = has_trainer;
    /* Beside a server, a process that has yet to step is only its helper or its launcher. */
    survey.expects_progress |= !has_trainer && (has_server ? has_starting_rank : has_starter);
    survey.limit_ns = job->hang_ns ? job->hang_ns : survey.limit_ns;
    return survey;
}

/* Waiting for a peer or for the GPU is done by spinning, so there only the time before the wait was work. */
static void look_for_work(struct client *client, uint64_t limit_ns, uint64_t now_ns)
{
    struct hang_watch *watch = watch_of(client->job);
    struct work_meter *meter = work_meter_of(client);
    struct timeline_pulse pulse = timeline_pulse(client->recording->timeline);
    bool spins = pulse.wait == PB__WAIT__WAIT_COLLECTIVE || pulse.wait == PB__WAIT__WAIT_GPU;
    if (spins || client_status(client)->gil_is_held)
        work_meter_restart(client, now_ns);
    else if (work_meter_shows_work(client, watch->has_stepped, limit_ns, now_ns))
        meter->work_ns = now_ns;
    if (spins && pulse.waiting_since_ns <= now_ns)
        meter->work_ns = later_of(meter->work_ns, pulse.waiting_since_ns);
    watch->work_ns = later_of(watch->work_ns, meter->work_ns);
}

static void begin_pause(struct host_job *job, Pb__PauseKind kind, uint64_t since_ns, uint64_t now_ns)
{
    struct hang_watch *watch = watch_of(job);
    watch->kind = kind;
    watch->since_ns = since_ns;
    watch->seen_ns = now_ns;
    watch->is_told = watch->someone_failed = false;
    Pb__ToProcess request = PB__TO_PROCESS__INIT;
    request.body_case = PB__TO_PROCESS__BODY_SEND_STACKS;
    request.send_stacks = true;

    struct client *client;
    DL_FOREACH (job->clients, client) {
        Pb__Process *process = &client->recording->process;
        struct pool pool = {0};
        Pb__Position *position = timeline_position(client->recording->timeline, &pool);
        Pb__Pause pause = PB__PAUSE__INIT,
                  **place = kind == PB__PAUSE_KIND__PAUSE_WAIT ? &process->hang : &process->pause;
        PB_SET(&pause, kind, kind);
        PB_SET(&pause, since_ns, since_ns);
        PB_SET(&pause, step, position->step);
        PB_SET(&pause, is_unresponsive, is_unresponsive(client, now_ns));
        pause.frame = (Pb__StackFrame *)culprit_frame_of_position(position);
        pause.position = kind == PB__PAUSE_KIND__PAUSE_WAIT ? position : NULL;
        message_free(*place);
        *place = message_copy(&pause);
        client->recording->has_changed = true;
        pool_free(&pool);
        if (kind == PB__PAUSE_KIND__PAUSE_WAIT)
            connection_send(client->connection, &request);
    }
    if (kind == PB__PAUSE_KIND__PAUSE_WAIT)
        store_keep_present(job->store);
}

/* Keeps a list in falling order of length. Returns the pause that finds no room, or NULL. */
static Pb__Pause *keep_longest(Pb__Pause ***list, size_t *count, size_t capacity, Pb__Pause *pause)
{
    *list = *list ? *list : allocate(capacity, sizeof **list);
    for (size_t i = 0; i < *count; i++) {
        if (pause->end_ns - pause->since_ns > (*list)[i]->end_ns - (*list)[i]->since_ns) {
            Pb__Pause *shorter = (*list)[i];
            (*list)[i] = pause;
            pause = shorter;
        }
    }
    if (*count == capacity)
        return pause;
    (*list)[(*count)++] = pause;
    return NULL;
}

static void end_own_pause(struct recording *recording, Pb__Pause **place, uint64_t end_ns)
{
    Pb__Process *process = &recording->process;
    Pb__Pause *pause = *place;
    if (!pause)
        return;
    *place = NULL;
    recording->has_changed = true;
    PB_SET(pause, end_ns, later_of(end_ns, pause->since_ns));
    if (pause->position && !(pause = keep_longest(&process->stalls, &process->n_stalls, MAX_STALLS, pause)))
        return;
    message_free(pause->position);
    pause->position = NULL;
    message_free(keep_longest(&process->breaks, &process->n_breaks, MAX_BREAKS, pause));
}

static void end_pause(struct host_job *job, uint64_t end_ns)
{
    struct hang_watch *watch = watch_of(job);
    struct client *client;
    DL_FOREACH (job->clients, client) {
        end_own_pause(client->recording, &client->recording->process.hang, end_ns);
        end_own_pause(client->recording, &client->recording->process.pause, end_ns);
    }
    if (watch->kind == PB__PAUSE_KIND__PAUSE_WAIT && watch->is_told)
        hangs_tell_of_stall(job, minus_or_zero(end_ns, watch->since_ns));
    watch->since_ns = 0;
}

/* Returns whether the job is hung no longer. When a collective times out its ranks stir too, but only to fail. */
static bool review_hang(struct host_job *job, struct hang_survey survey, uint64_t stirred_ns, uint64_t now_ns)
{
    struct hang_watch *watch = watch_of(job);
    bool has_progressed = watch->progress_ns > watch->since_ns, has_worked = watch->work_ns > watch->seen_ns;
    if (survey.has_stepped_on || (!watch->someone_failed && (has_progressed || has_worked || !survey.hang_remains))) {
        end_pause(job, stirred_ns);
    } else if (!survey.hang_remains) {
        /* Those that hung have been killed, and the launcher may be starting others. */
        watch->since_ns = 0;
    } else {
        watch->is_told = watch->is_told || hangs_tell_of_hang(job, watch, now_ns);
        return false;
    }
    watch->due_from_ns = stirred_ns;
    return true;
}

static void note_who_works(struct host_job *job, const struct hang_watch *watch)
{
    struct client *client;
    DL_FOREACH (job->clients, client) {
        Pb__Process *process = &client->recording->process;
        if (process->pause)
            PB_SET(process->pause, is_at_work,
                   work_meter_of(client)->work_ns > process->pause->since_ns + (watch->seen_ns - watch->since_ns) / 2);
    }
}

static void look(struct host_job *job, uint64_t now_ns)
{
    struct hang_watch *watch = watch_of(job);
    struct hang_survey survey = survey_job(job, now_ns);
    /* After we were held up ourselves, the job's progress may still be waiting in the sockets. */
    bool was_away = now_ns > watch->looked_ns + HELD_UP_AFTER_S * NS_PER_S;
    bool has_progressed = survey.progress_ns > watch->progress_ns;
    /* The best guess at when something happened that is new at this look. */
    uint64_t stirred_ns = watch->looked_ns / 2 + now_ns / 2;
    stirred_ns = has_progressed && (was_away || survey.progress_ns < stirred_ns) ? survey.progress_ns : stirred_ns;
    watch->progress_ns = later_of(watch->progress_ns, survey.progress_ns);
    watch->looked_ns = now_ns;
    watch->ended_ranks = has_progressed ? 0 : watch->ended_ranks;
    if (was_away && !watch->since_ns)
        watch->due_from_ns = now_ns;

    struct client *client;
    DL_FOREACH (job->clients, client) {
        if (has_progressed)
            work_meter_restart(client, now_ns);
        else
            look_for_work(client, survey.limit_ns, now_ns);
        PB_SET(&client->recording->process, active_ns, later_of(watch->progress_ns, work_meter_of(client)->work_ns));
    }
    if (watch->since_ns && watch->kind == PB__PAUSE_KIND__PAUSE_WAIT && !review_hang(job, survey, stirred_ns, now_ns))
        return;

    bool is_idle = watch->since_ns && watch->kind == PB__PAUSE_KIND__PAUSE_IDLE;
    if (watch->since_ns && (has_progressed || is_idle == survey.expects_progress)) {
        end_pause(job, stirred_ns);
        watch->due_from_ns = stirred_ns;
    }
    uint64_t due_ns = later_of(watch->progress_ns, watch->due_from_ns);
    if (!survey.expects_progress) {
        /* Once progress is due again, the time to a hang is counted afresh. */
        watch->work_ns = now_ns;
        if (!watch->since_ns && minus_or_zero(now_ns, due_ns) > survey.limit_ns)
            begin_pause(job, PB__PAUSE_KIND__PAUSE_IDLE, due_ns, now_ns);
        return;
    }
    uint64_t moved_ns = later_of(due_ns, watch->work_ns);
    if (minus_or_zero(survey.heard_until_ns, moved_ns) > survey.limit_ns) {
        if (watch->since_ns)
            end_pause(job, moved_ns);
        begin_pause(job, PB__PAUSE_KIND__PAUSE_WAIT, moved_ns, now_ns);
        watch->is_told = hangs_tell_of_hang(job, watch, now_ns);
    } else if (minus_or_zero(moved_ns, due_ns) > survey.limit_ns || watch->since_ns) {
        if (!watch->since_ns)
            begin_pause(job, PB__PAUSE_KIND__PAUSE_WORK, due_ns, now_ns);
        note_who_works(job, watch);
        watch->is_told = watch->is_told || hangs_tell_of_work(job, watch, survey.limit_ns, now_ns);
    }
}

static void note_end(struct client *client)
{
    struct hang_watch *watch = watch_of(client->job);
    Pb__Process *process = &client->recording->process;
    bool has_failed = (process->code || process->ending == PB__ENDING__ENDING_UNKNOWN) && !process->was_done;
    bool is_clean = process->ending == PB__ENDING__ENDING_EXIT && !process->code;
    watch->someone_failed |= has_failed;
    if (client_trains(client)) {
        watch->trainer_ended_ns = process->end_ns;
        watch->ended_ranks++;
    }
    /* It may have moved on, and ended, since the last look. */
    struct timeline_pulse pulse = timeline_pulse(client->recording->timeline);
    uint64_t stirred_ns = watch->looked_ns < pulse.progress_ns ? watch->looked_ns : pulse.progress_ns;
    if (process->hang && pulse.steps > process->hang->position->step)
        end_own_pause(client->recording, &process->hang, stirred_ns);
    if (process->pause && pulse.progress_ns > watch->seen_ns)
        end_own_pause(client->recording, &process->pause, stirred_ns);
    if (is_clean && !watch->someone_failed)
        end_own_pause(client->recording, &process->hang, process->end_ns);
    if (!has_failed)
        end_own_pause(client->recording, &process->pause, process->end_ns);
}

static void take_stacks(struct client *client, Pb__Stacks *stacks, uint64_t now_ns)
{
    hangs_take_stacks(client, watch_of(client->job), stacks, now_ns);
}

const struct policy POLICY_HANGS = {.look = look, .client_sends_stacks = take_stacks, .client_ends = note_end};
