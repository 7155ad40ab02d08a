#include "preload/recorder/threads.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "preload/guest/fork_reset.h"
#include "preload/guest/host.h"
#include "preload/recorder/identity.h"
#include "preload/recorder/memory.h"
#include "preload/recorder/recorder.h"
#include "preload/recorder/upcalls.h"

_Thread_local struct writer *thread_writer;
_Atomic bool writers_paused;

static _Thread_local bool thread_was_refused __attribute__((tls_model("initial-exec")));

/* A leaf lock, over the spare writers and the growth of `writers`. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct writer *writers[LIMIT_THREADS];
static struct writer *spare_writers[LIMIT_THREADS];
static uint32_t spare_count;
static _Atomic uint32_t live_count, unclaimed_count;

static pthread_key_t thread_end_key;
static bool has_key;

struct writer *threads_writer(uint32_t ring)
{
    return writers[ring];
}

uint32_t threads_live_count(void)
{
    return live_count;
}

/* Returns whether it was the last in use. */
static bool give_back(struct writer *writer)
{
    if (!writers_paused)
        writer_note(writer, NOTE_THREAD_END, NULL, 0, NULL, 0);
    writer->python_state = NULL;
    writer->tid = 0;
    pthread_mutex_lock(&lock);
    spare_writers[spare_count++] = writer;
    pthread_mutex_unlock(&lock);
    return --live_count == 0;
}

static void on_thread_end(void *unused)
{
    (void)unused;
    struct writer *writer = thread_writer;
    thread_writer = NULL;
    if (writer && give_back(writer))
        upcalls.last_thread_ended();
}

static struct writer *add_writer(void)
{
    uint32_t ring = shared.header->ring_count;
    if (ring == shared.max_rings)
        return NULL;
    /* A fork child finds its parent's writers here, and uses their memory again. */
    struct writer *writer = writers[ring];
    if (writer) {
        memset(writer, 0, offsetof(struct writer, frames));
    } else {
        writer = mmap(NULL, sizeof *writer, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (writer == MAP_FAILED)
            return NULL;
    }
    writer->ring = &shared.rings[ring];
    writer->uses_tsc = identity.uses_tsc;
    writers[ring] = writer;
    shared.header->ring_count = ring + 1;
    return writer;
}

static void start_afresh(struct writer *writer)
{
    writer->depth = writer->known_depth = 0;
    writer->introduced = writer->in_hook = writer->has_dropped = writer->ranges_lost = false;
    writer->out_of_step = true;
    writer->limit = NULL;
}

static struct writer *take_writer(pid_t tid, bool is_for_other_thread)
{
    pthread_mutex_lock(&lock);
    if (!has_key)
        has_key = pthread_key_create(&thread_end_key, on_thread_end) == 0;
    struct writer *writer = !has_key ? NULL : spare_count ? spare_writers[--spare_count] : add_writer();
    if (writer) {
        start_afresh(writer);
        writer->tid = tid;
        writer->autograd_device = 0;
        writer->is_unclaimed = is_for_other_thread;
        unclaimed_count += is_for_other_thread;
    }
    pthread_mutex_unlock(&lock);
    if (writer && live_count++ == 0)
        upcalls.first_thread_began();
    return writer;
}

static struct writer *find_writer(pid_t tid)
{
    for (uint32_t ring = 0, count = shared.header->ring_count; ring < count; ring++)
        if (writers[ring]->tid == tid)
            return writers[ring];
    return NULL;
}

/* Returns false if it has an owner already. */
static bool claim(struct writer *writer)
{
    pthread_mutex_lock(&lock);
    bool was_unclaimed = writer->is_unclaimed;
    writer->is_unclaimed = false;
    unclaimed_count -= was_unclaimed;
    pthread_mutex_unlock(&lock);
    return was_unclaimed;
}

/* Plus 1, or 0. Newer releases of torch name these threads. The collector knows the others by what they do. */
static uint16_t own_autograd_device(void)
{
    static const char prefix[] = "pt_autograd_";
    char name[16] = "";
    prctl(PR_GET_NAME, name);
    return strncmp(name, prefix, strlen(prefix)) == 0 ? (uint16_t)(strtoul(name + strlen(prefix), NULL, 10) + 1) : 0;
}

static struct writer *writer_for_this_thread(void)
{
    pid_t tid = (pid_t)syscall(SYS_gettid);
    struct writer *writer = unclaimed_count ? find_writer(tid) : NULL;
    if (!writer || !claim(writer))
        writer = take_writer(tid, false);
    if (writer) {
        writer->autograd_device = own_autograd_device();
        pthread_setspecific(thread_end_key, writer);
    }
    return writer;
}

struct writer *threads_borrow_writer(pid_t tid)
{
    struct writer *writer = find_writer(tid);
    return writer ? writer : take_writer(tid, true);
}

void threads_end_departed(void)
{
    for (uint32_t ring = 0; unclaimed_count && ring < shared.header->ring_count; ring++) {
        pid_t tid = writers[ring]->tid;
        if (tid && !host_thread_exists(tid) && claim(writers[ring]))
            give_back(writers[ring]);
    }
}

void threads_reset(void)
{
    for (uint32_t ring = 0, count = shared.header->ring_count; ring < count; ring++) {
        start_afresh(writers[ring]);
        writers[ring]->last_tick = 0;
        writers[ring]->python_state = NULL;
    }
}

_Thread_local bool thread_is_unrecorded __attribute__((tls_model("initial-exec")));

struct writer *writer_for_new_thread(void)
{
    if (writers_paused || thread_is_unrecorded)
        return NULL;
    int saved_errno = errno;
    if (!thread_writer && !thread_was_refused && upcalls.thread_wants_writer()) {
        thread_writer = writer_for_this_thread();
        thread_was_refused = !thread_writer;
    }
    if (thread_was_refused)
        recorder_count_loss(LOSS_TOO_MANY_THREADS, 1);
    errno = saved_errno;
    return thread_writer;
}

void threads_restate(void)
{
    writers_connection++;
    for (uint32_t ring = 0, count = shared.header->ring_count; ring < count; ring++)
        writers[ring]->limit = NULL;
}

RESET_IN_FORK_CHILD(forget_threads)
{
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    spare_count = 0;
    live_count = unclaimed_count = 0;
    thread_writer = NULL;
    thread_was_refused = false;
}
