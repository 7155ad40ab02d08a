/* Noticing that a job has stopped making progress while one of its processes waits, and saving where each of them is
 * before the launcher kills any. A pause that ends was a stall. */
#include <utlist.h>

#include "collector/server/server.h"
#include "collector/timeline/culprit.h"
#include "collector/timeline/message.h"
#include "collector/timeline/text.h"
#include "proto/clock.h"
#include "proto/fields.h"

enum {
    SHORTEST_HANG_S = 10,
    STEPS_IN_A_HANG = 10,
    /* When a collective times out its ranks stop waiting too, but then they fail within this time. */
    CALM_AFTER_WAITING_S = 3,
    MAX_STALLS = 4,
    MAX_HANG_BYTES = 1 << 20,
};

static char *describe_hang(const struct job *job, uint64_t now_ns)
{
    /* Whoever is not waiting for a peer is what the others wait for. */
    const struct client *client, *culprit = NULL;
    const Pb__Position *peer_wait = NULL;
    DL_FOREACH (job->clients, client) {
        const Pb__Process *process = &client->recording->process;
        const Pb__Position *position = process->hang->position;
        bool is_rank = process->status && (process->status->has_group_rank || process->status->gil_is_held);
        if (position->wait == PB__WAIT__WAIT_COLLECTIVE || position->wait == PB__WAIT__WAIT_GPU)
            peer_wait = peer_wait ? peer_wait : position;
        else if (!culprit && (is_rank || position->wait))
            culprit = client;
    }

    struct pool pool = {0};
    const char *waits = !peer_wait                              ? ""
                        : peer_wait->wait == PB__WAIT__WAIT_GPU ? "; waiting for the GPU"
                        : peer_wait->collective
                            ? pool_keep(&pool, text_format("; waiting in %s", peer_wait->collective->operation))
                            : "";
    const char *who = "";
    if (culprit) {
        const Pb__Process *process = &culprit->recording->process;
        const Pb__StackFrame *frame = culprit_frame_of_position(process->hang->position);
        const Pb__Status *status = process->status;
        uint32_t rank = !status ? 0 : status->has_group_rank ? status->group_rank : status->rank;
        who =
            pool_keep(&pool, text_format("; rank %u is in %s", rank,
                                         frame ? (char *)pool_keep(&pool, culprit_frame_text(frame)) : "native code"));
    }
    char *line = text_format("the job seems hung: no progress for %.0f s%s%s. See: prof report %s",
                             (double)(now_ns - job->hang_since_ns) / NS_PER_S, waits, who, job->path);
    pool_free(&pool);
    return line;
}

/* Through a process that waits: its sender is the likeliest to be running. */
static void tell_job(const struct job *job, char *line)
{
    struct client *client, *speaker = NULL;
    DL_FOREACH (job->clients, client)
        if (client->connection && (!speaker || timeline_pulse(client->recording->timeline).wait))
            speaker = client;
    if (speaker)
        connection_notify(speaker->connection, line);
    free(line);
}

static void begin_hang(struct job *job, uint64_t since_ns, uint64_t now_ns)
{
    job->hang_since_ns = since_ns;
    job->hang_noticed_ns = now_ns;
    job->someone_failed = false;
    Pb__ToProcess request = PB__TO_PROCESS__INIT;
    request.body_case = PB__TO_PROCESS__BODY_SEND_STACKS;
    request.send_stacks = true;

    struct client *client;
    DL_FOREACH (job->clients, client) {
        struct pool pool = {0};
        Pb__Pause pause = PB__PAUSE__INIT;
        PB_SET(&pause, since_ns, since_ns);
        pause.position = timeline_position(client->recording->timeline, &pool);
        message_free(client->recording->process.hang);
        client->recording->process.hang = message_copy(&pause);
        client->recording->has_changed = true;
        pool_free(&pool);
        connection_send(client->connection, &request);
    }
    store_keep_present(job->store);
    tell_job(job, describe_hang(job, now_ns));
}

static void keep_stall(Pb__Process *process, Pb__Pause *stall)
{
    process->stalls = process->stalls ? process->stalls : allocate(MAX_STALLS, sizeof *process->stalls);
    for (size_t i = 0; i < process->n_stalls; i++) {
        if (stall->end_ns - stall->since_ns > process->stalls[i]->end_ns - process->stalls[i]->since_ns) {
            Pb__Pause *shorter = process->stalls[i];
            process->stalls[i] = stall;
            stall = shorter;
        }
    }
    if (process->n_stalls < MAX_STALLS)
        process->stalls[process->n_stalls++] = stall;
    else
        message_free(stall);
}

static void end_hang(struct job *job, uint64_t end_ns)
{
    struct client *client;
    DL_FOREACH (job->clients, client) {
        Pb__Process *process = &client->recording->process;
        if (process->hang) {
            PB_SET(process->hang, end_ns, end_ns);
            keep_stall(process, process->hang);
            process->hang = NULL;
            client->recording->has_changed = true;
        }
    }
    if (job->hang_since_ns)
        tell_job(job, text_format("the job is running again, after a stall of %.0f s",
                                  (double)minus_or_zero(end_ns, job->hang_since_ns) / NS_PER_S));
    job->hang_since_ns = 0;
}

void hangs_watch(struct job *job, uint64_t now_ns)
{
    uint64_t waiting_since_ns = UINT64_MAX, median_step_ns = 0;
    bool has_stepped = false, waiters_remain = false;
    const struct client *client;
    DL_FOREACH (job->clients, client) {
        struct timeline_pulse pulse = timeline_pulse(client->recording->timeline);
        const Pb__Status *status = client->recording->process.status;
        job->someone_failed |= pulse.exception_ns > job->hang_noticed_ns;
        if (status && status->has_worker_id)
            continue;
        const Pb__Pause *hang = client->recording->process.hang;
        has_stepped |= hang && pulse.steps > hang->position->step;
        waiters_remain |= hang && (hang->position->wait || (status && status->has_gil_is_held));
        if (pulse.progress_ns > job->progress_ns && pulse.progress_ns <= now_ns + NS_PER_S)
            job->progress_ns = pulse.progress_ns;
        if (pulse.wait && pulse.waiting_since_ns < waiting_since_ns)
            waiting_since_ns = pulse.waiting_since_ns;
        /* No other thread can run, so whatever the holder is doing, all the rest wait for it. */
        if (status && status->gil_is_held && client->recording->process.start_ns < waiting_since_ns)
            waiting_since_ns = client->recording->process.start_ns;
        median_step_ns = pulse.median_step_ns > median_step_ns ? pulse.median_step_ns : median_step_ns;
    }
    if (waiting_since_ns != UINT64_MAX)
        job->last_waiting_ns = now_ns;

    /* Those that hung have been killed, and the launcher may be starting others. */
    if (!waiters_remain && !has_stepped)
        job->hang_since_ns = 0;
    if (job->hang_since_ns || has_stepped) {
        bool has_progressed = job->progress_ns > job->hang_since_ns;
        bool is_calm = now_ns > job->last_waiting_ns + CALM_AFTER_WAITING_S * NS_PER_S;
        if (has_stepped || (!job->someone_failed && (has_progressed || is_calm)))
            end_hang(job, has_progressed && job->progress_ns < job->last_waiting_ns ? job->progress_ns
                                                                                    : job->last_waiting_ns);
        return;
    }
    uint64_t limit_ns = STEPS_IN_A_HANG * median_step_ns;
    limit_ns = job->hang_ns                            ? job->hang_ns
               : limit_ns > SHORTEST_HANG_S * NS_PER_S ? limit_ns
                                                       : SHORTEST_HANG_S * NS_PER_S;
    uint64_t since_ns = waiting_since_ns > job->progress_ns ? waiting_since_ns : job->progress_ns;
    if (minus_or_zero(now_ns, since_ns) > limit_ns)
        begin_hang(job, since_ns, now_ns);
}

/* The process's own reading has a line for every frame, and native frames. Ours has the CUDA call that a thread is in.
 */
static void merge_stack(Pb__ThreadStack *ours, Pb__ThreadStack *theirs, struct pool *pool)
{
    if (theirs->n_frames) {
        Pb__StackFrame *innermost = ours->n_frames ? ours->frames[ours->n_frames - 1] : NULL;
        ours->frames = pool_take(pool, theirs->n_frames + 1, sizeof *ours->frames);
        memcpy(ours->frames, theirs->frames, theirs->n_frames * sizeof *ours->frames);
        ours->n_frames = theirs->n_frames;
        if (innermost && innermost->name->kind != PB__NAME_KIND__NAME_PYTHON)
            ours->frames[ours->n_frames++] = innermost;
    }
    ours->native_frames = theirs->native_frames;
    ours->n_native_frames = theirs->n_native_frames < 256 ? theirs->n_native_frames : 256;
    for (size_t i = 0; i < ours->n_native_frames; i++) {
        Pb__Name *name = ours->native_frames[i]->name;
        const char *text = name ? pool_keep(pool, name_text_of(name)) : NULL;
        if (text)
            PB_SET_TEXT(name, text, text);
    }
    PB_SET(ours, asleep, theirs->asleep);
}

void hangs_take_stacks(struct client *client, Pb__Stacks *stacks)
{
    Pb__Pause *hang = client->recording->process.hang;
    if (!hang || pb__pause__get_packed_size(hang) + pb__stacks__get_packed_size(stacks) > MAX_HANG_BYTES)
        return;
    struct pool pool = {0};
    Pb__Pause merged = *hang;
    Pb__Position position = *hang->position;
    merged.position = &position;
    position.stacks = pool_messages(&pool, &pb__thread_stack__descriptor, position.n_stacks);
    for (size_t i = 0; i < position.n_stacks; i++) {
        *position.stacks[i] = *hang->position->stacks[i];
        for (size_t j = 0; j < stacks->n_threads; j++)
            if (stacks->threads[j]->tid == position.stacks[i]->tid && !position.stacks[i]->n_native_frames)
                merge_stack(position.stacks[i], stacks->threads[j], &pool);
    }
    client->recording->process.hang = message_copy(&merged);
    client->recording->has_changed = true;
    message_free(hang);
    pool_free(&pool);
}
