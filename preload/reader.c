#include "preload/reader.h"

#include <semaphore.h>
#include <sys/syscall.h>

#include "preload/recorder.h"
#include "proto/small_file.h"

#ifndef SYS_close_range
#define SYS_close_range 436
#endif

enum {
    CLOSE_IN_OWN_TABLE = 2 /* CLOSE_RANGE_UNSHARE, from Linux 5.9 */
};

static pthread_t thread;
static pid_t thread_id;
static bool is_running;

static sem_t asked, answered;
static struct request {
    void (*work)(void *); /* NULL ends the thread */
    void *argument;
} request;

static void await(sem_t *semaphore)
{
    while (sem_wait(semaphore) != 0)
        continue;
}

static void *serve(void *unused)
{
    (void)unused;
    thread_id = (pid_t)syscall(SYS_gettid);
    syscall(SYS_close_range, 0U, ~0U, CLOSE_IN_OWN_TABLE);
    for (await(&asked); request.work; await(&asked)) {
        request.work(request.argument);
        sem_post(&answered);
    }
    return NULL;
}

void reader_start(void)
{
    sem_init(&asked, 0, 0);
    sem_init(&answered, 0, 0);
    is_running = own_thread_start(&thread, "libprof-proc", serve, NULL) == 0;
}

pid_t reader_stop(void)
{
    if (!is_running)
        return 0;
    sem_post(&asked);
    pthread_join(thread, NULL);
    is_running = false;
    return thread_id;
}

void reader_forget(void)
{
    request = (struct request){0};
    is_running = false;
}

void reader_run(void (*work)(void *), void *argument)
{
    if (!is_running) {
        work(argument);
        return;
    }
    request = (struct request){work, argument};
    sem_post(&asked);
    await(&answered);
    request = (struct request){0};
}

struct file_request {
    const char *path;
    char *text;
    size_t capacity;
    ssize_t length;
};

static void read_file(void *argument)
{
    struct file_request *file = argument;
    file->length = small_file_read(file->path, file->text, file->capacity);
}

ssize_t reader_read_file(const char *path, char *text, size_t capacity)
{
    struct file_request file = {path, text, capacity, -1};
    reader_run(read_file, &file);
    return file.length;
}
