#include "preload/transport/sender.h"

#include <errno.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "preload/guest/footprint.h"
#include "preload/guest/fork_reset.h"
#include "preload/guest/host.h"
#include "preload/guest/proc_reader.h"
#include "preload/guest/usage.h"
#include "preload/recorder/counters.h"
#include "preload/recorder/identity.h"
#include "preload/recorder/memory.h"
#include "preload/recorder/recorder.h"
#include "preload/recorder/threads.h"
#include "preload/sources/sources.h"
#include "preload/transport/drain.h"
#include "preload/transport/link.h"
#include "preload/transport/sampler.h"
#include "proto/fields.h"

enum {
    POLL_MS = 10,
    POLL_SPREAD_MS = 3,
    IDLE_POLL_MS = 100,
    POLLS_BEFORE_IDLE = 50,
    STATUS_MS = 500,
    BLOCKS_PER_BELL = 8,
    PATIENCE_MS = 2000, /* with a collector that makes no progress */
    EXIT_LIMIT_MS = 8000,
    MAX_RETRY_MS = 5000,
    SETTLE_MS = 500, /* well within the time that the collector waits for a process to come back */
    GOODBYE_TRIES = 3,
};

enum sender_order {
    SENDER_ABSENT,
    SENDER_RUN,
    SENDER_PAUSE,
    SENDER_PAUSED,
    SENDER_FINISH /* or has given up: either way, the thread is yet to be joined */
};

/* Held to start or join the thread. The thread itself never takes it. */
static pthread_mutex_t control_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_t thread;
static _Atomic pid_t thread_id, proc_reader_id;
static _Atomic enum sender_order order;
static void (*on_failure)(void);
static int exit_status;
static _Atomic uint64_t receipt_due_ns; /* the collector may ask for longer, to upload the run */

static _Atomic uint32_t bell, blocks_taken;

/* The sender's own. They outlast a pause. */
static struct schedule {
    uint64_t next_status_ns, next_try_ns, last_try_ns, retry_ms;
    uint64_t earlier_cpu_ns, major_faults;
    struct footprint footprint; /* as the collector knows it */
    unsigned connections;
    bool stacks_wanted, stored, refused;
} schedule;

static void ring_bell(void)
{
    bell++;
    syscall(SYS_futex, &bell, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}

static void wait_for_bell(uint32_t last_heard, long milliseconds)
{
    struct timespec timeout = {.tv_nsec = milliseconds * (long)NS_PER_MS};
    syscall(SYS_futex, &bell, FUTEX_WAIT_PRIVATE, last_heard, &timeout, NULL, 0);
}

/* Uneven, or the samples of a job that sleeps for a round time would all find it just waking. */
static long next_poll_ms(void)
{
    static unsigned turn;
    return POLL_MS - POLL_SPREAD_MS + turn++ * POLL_SPREAD_MS % (2 * POLL_SPREAD_MS + 1);
}

static void take_messages(int timeout_ms)
{
    for (const Pb__ToProcess *message; (message = link_receive(timeout_ms)); timeout_ms = 0) {
        if (message->body_case == PB__TO_PROCESS__BODY_NOTICE)
            log_line("%s", message->notice);
        if (message->body_case == PB__TO_PROCESS__BODY_RECEIPT_WITHIN_MS && !receipt_due_ns &&
            exit_status != SENDER_PROCESS_GOES_ON)
            receipt_due_ns = monotonic_ns() + message->receipt_within_ms * NS_PER_MS;
        schedule.stacks_wanted |= message->body_case == PB__TO_PROCESS__BODY_SEND_STACKS;
        schedule.stored |= message->body_case == PB__TO_PROCESS__BODY_STORED;
        schedule.refused |= message->body_case == PB__TO_PROCESS__BODY_REFUSED;
    }
}

/* The first try comes at once. A collector that keeps dying, or stays away, is tried less and less often. */
static void reconnect(uint64_t now)
{
    if (now < schedule.next_try_ns)
        return;
    if (now - schedule.last_try_ns > 2 * MAX_RETRY_MS * NS_PER_MS)
        schedule.retry_ms = IDLE_POLL_MS;
    else if (schedule.retry_ms < MAX_RETRY_MS / 2)
        schedule.retry_ms = schedule.retry_ms * 2 + 1;
    schedule.last_try_ns = now;
    schedule.next_try_ns = now + schedule.retry_ms * NS_PER_MS;
    int error = link_open();
    if (!error) {
        schedule.connections++;
        schedule.footprint = (struct footprint){0};
        drain_restart();
        sampler_forget();
    }
    schedule.refused = error == -ESHUTDOWN;
}

static void describe_hook_work(Pb__Status *status)
{
    uint64_t unrecorded_calls = 0, allocations = 0;
    for (uint32_t ring = 0, count = shared.header->ring_count; ring < count; ring++) {
        unrecorded_calls += threads_writer(ring)->unrecorded_calls;
        allocations += threads_writer(ring)->allocations;
    }
    PB_SET(status, unrecorded_calls, unrecorded_calls);
    PB_SET(status, allocations, allocations);
}

static void queue_status(void)
{
    Pb__ToCollector message = PB__TO_COLLECTOR__INIT;
    message.body_case = PB__TO_COLLECTOR__BODY_STATUS;
    message.status = identity_status();
    PB_SET(message.status, sender_cpu_ns, schedule.earlier_cpu_ns + clock_ns(CLOCK_THREAD_CPUTIME_ID));
    PB_SET(message.status, recorder_bytes, memory_used_bytes());
    describe_hook_work(message.status);
    usage_describe(message.status);
    footprint_describe(message.status, monotonic_ns());
    link_queue(&message);
}

static void report_major_faults(void)
{
    uint64_t faults = usage_major_faults();
    if (faults > schedule.major_faults)
        recorder_report_counter(COUNTER_MAJOR_FAULTS, faults - schedule.major_faults);
    schedule.major_faults = faults;
}

static void report_footprint(uint64_t now)
{
    struct footprint footprint;
    if (writers_paused || !footprint_measure(&footprint, now))
        return;
    if (footprint.private_bytes != schedule.footprint.private_bytes)
        recorder_report_counter(COUNTER_PRIVATE_BYTES, footprint.private_bytes);
    if (footprint.descriptors != schedule.footprint.descriptors)
        recorder_report_counter(COUNTER_DESCRIPTORS, footprint.descriptors);
    schedule.footprint = footprint;
}

static void queue_counters(void)
{
    uint64_t value;
    for (enum counter_id id = 0; id < COUNTER_COUNT && shared.header->ring_count; id++)
        if (counters_take_waiting(id, &value))
            drain_queue_observation(0, clock_tick(identity.uses_tsc), NOTE_COUNTER, (uint64_t[]){id, value}, 2);
}

/* Returns the number of batches sent, or a negative errno. */
static int send_round(int timeout_ms)
{
    /* Connecting takes descriptors, so a job that has closed ours first gets time to arrange its own. */
    uint64_t now = monotonic_ns();
    if (!link_is_open() && !schedule.refused && now >= link_taken_ns() + SETTLE_MS * NS_PER_MS)
        reconnect(now);
    take_messages(0);
    int batches = link_is_open() ? drain_rings(timeout_ms) : -ENOTCONN;
    if (batches < 0)
        return batches;

    sampler_sample_threads();
    bool status_is_due = now >= schedule.next_status_ns;
    if (status_is_due) {
        schedule.next_status_ns = now + STATUS_MS * NS_PER_MS;
        sources_poll();
    }
    report_major_faults();
    if (batches || status_is_due)
        report_footprint(now);
    queue_counters();
    if (status_is_due || identity_has_news())
        queue_status();
    int error = schedule.stacks_wanted ? sampler_queue_stacks(timeout_ms) : 0;
    if (error)
        return error;
    schedule.stacks_wanted = false;
    link_flush(0);
    return batches;
}

static void say_goodbye(void)
{
    sources_poll();
    take_messages(0);
    schedule.next_try_ns = 0;
    uint64_t progress = drain_progress, deadline = monotonic_ns() + PATIENCE_MS * NS_PER_MS;
    for (int result = -EAGAIN; result < 0;) {
        if (drain_progress != progress) {
            progress = drain_progress;
            deadline = monotonic_ns() + PATIENCE_MS * NS_PER_MS;
        }
        if (!link_is_open() && !schedule.refused)
            reconnect(monotonic_ns());
        if (!link_is_open() || result == -EBADMSG || monotonic_ns() > deadline)
            return;
        result = drain_rings(POLL_MS);
    }

    queue_status();
    Pb__Goodbye goodbye = PB__GOODBYE__INIT;
    if (exit_status != SENDER_PROCESS_GOES_ON)
        PB_SET(&goodbye, exit_code, exit_status);
    Pb__ToCollector message = PB__TO_COLLECTOR__INIT;
    message.body_case = PB__TO_COLLECTOR__BODY_GOODBYE;
    message.goodbye = &goodbye;
    link_queue(&message);
    while (!schedule.stored && link_is_open() && (monotonic_ns() < deadline || monotonic_ns() < receipt_due_ns))
        take_messages(link_flush(POLL_MS) == 0 ? POLL_MS : 0);
}

static void *run(void *unused)
{
    (void)unused;
    thread_id = (pid_t)syscall(SYS_gettid);
    for (int quiet_polls = 0, batches = 0;;) {
        uint32_t heard = bell;
        if (order == SENDER_RUN && batches != -EAGAIN && blocks_taken < BLOCKS_PER_BELL)
            wait_for_bell(heard, quiet_polls < POLLS_BEFORE_IDLE ? next_poll_ms() : IDLE_POLL_MS);
        blocks_taken = 0;

        enum sender_order given = order;
        if (given == SENDER_FINISH) {
            /* A collector that dies with our Goodbye unread would leave a run that seems to have died with it. The
             * second try may still reach the dying one's listener. */
            unsigned connections = schedule.connections;
            say_goodbye();
            for (int tries = 1; tries < GOODBYE_TRIES && !schedule.stored && !link_is_open(); tries++)
                say_goodbye();
            if (!schedule.stored && !schedule.refused && schedule.connections - connections >= GOODBYE_TRIES - 1 &&
                !link_is_open())
                log_line("the recording is incomplete: profd keeps dying, perhaps for lack of memory");
            break;
        }
        /* Also before a pause, or a job that forks more often than we poll would never be heard from. */
        batches = send_round(given == SENDER_PAUSE ? 0 : POLL_MS);
        quiet_polls = batches > 0 ? 0 : quiet_polls + (quiet_polls < POLLS_BEFORE_IDLE);
        if (batches == -EBADMSG)
            log_line("recording has stopped: something in the job wrote over the profiler's memory");
        if (batches == -EBADMSG || schedule.refused) {
            on_failure();
            link_close();
            order = SENDER_FINISH;
            break;
        }
        if (given == SENDER_PAUSE && atomic_compare_exchange_strong(&order, &given, SENDER_PAUSED))
            break;
    }
    proc_reader_id = proc_reader_stop();
    schedule.earlier_cpu_ns += clock_ns(CLOCK_THREAD_CPUTIME_ID);
    return NULL;
}

static bool start_thread(enum sender_order first_order)
{
    order = first_order;
    proc_reader_start(); /* here, because starting a thread would give the sender a malloc arena of 64 MiB */
    int error = own_thread_start(&thread, "libprof", run, NULL);
    if (error) {
        log_line("not recording: cannot start a thread: %s", strerror(-error));
        proc_reader_stop();
        order = SENDER_ABSENT;
        on_failure();
    }
    return !error;
}

bool sender_start(void (*failure_handler)(void))
{
    on_failure = failure_handler;
    schedule.major_faults = usage_major_faults();
    schedule.next_status_ns = monotonic_ns() + IDLE_POLL_MS * NS_PER_MS;
    return start_thread(SENDER_RUN);
}

bool sender_pause(void)
{
    pthread_mutex_lock(&control_lock);
    enum sender_order running = SENDER_RUN, pausing = SENDER_PAUSE;
    if (atomic_compare_exchange_strong(&order, &running, SENDER_PAUSE)) {
        ring_bell();
        if (own_thread_join(thread, PATIENCE_MS))
            order = order == SENDER_PAUSED ? SENDER_PAUSED : SENDER_ABSENT;
        else if (!atomic_compare_exchange_strong(&order, &pausing, SENDER_RUN) && order == SENDER_PAUSED)
            pthread_join(thread, NULL);
        if (order == SENDER_PAUSED) {
            own_thread_await_removal(proc_reader_id);
            own_thread_await_removal(thread_id);
        }
    }
    bool is_paused = order == SENDER_PAUSED;
    pthread_mutex_unlock(&control_lock);
    return is_paused;
}

void sender_resume(void)
{
    if (order != SENDER_PAUSED)
        return;
    pthread_mutex_lock(&control_lock);
    if (order == SENDER_PAUSED)
        start_thread(SENDER_RUN);
    pthread_mutex_unlock(&control_lock);
}

bool sender_finish(int exit_code)
{
    pthread_mutex_lock(&control_lock);
    enum sender_order running = SENDER_RUN;
    if (order != SENDER_FINISH)
        exit_status = exit_code;
    if (order == SENDER_PAUSED)
        start_thread(SENDER_FINISH);
    atomic_compare_exchange_strong(&order, &running, SENDER_FINISH);
    ring_bell();
    for (bool may_wait = true; order == SENDER_FINISH && may_wait; may_wait = monotonic_ns() < receipt_due_ns)
        if (own_thread_join(thread, EXIT_LIMIT_MS))
            order = SENDER_ABSENT;
    bool has_ended = order == SENDER_ABSENT;
    pthread_mutex_unlock(&control_lock);
    return has_ended;
}

void sender_reset(void)
{
    blocks_taken = 0;
    receipt_due_ns = 0;
    schedule = (struct schedule){0};
    drain_forget();
    sampler_forget();
}

RESET_IN_FORK_CHILD(forget_thread)
{
    control_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    order = SENDER_ABSENT;
    sender_reset();
}

void sender_count_block(void)
{
    if (++blocks_taken % BLOCKS_PER_BELL == 0) {
        sender_resume();
        ring_bell();
    }
}

bool sender_await_room(void)
{
    static _Atomic uint64_t progress_seen = UINT64_MAX, seen_at_ns;
    if (!settings.wait_when_full || writers_paused)
        return false;
    uint64_t progress = drain_progress, now = monotonic_ns();
    if (progress != progress_seen) {
        seen_at_ns = now;
        progress_seen = progress;
    }
    if (now > seen_at_ns + PATIENCE_MS * NS_PER_MS)
        return false;
    sender_resume();
    ring_bell();
    usleep(200);
    return true;
}
