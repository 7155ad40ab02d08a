/* Opening, flushing and closing the runs that this collector writes. One started by a job has only that job's. */
#include <errno.h>
#include <utlist.h>

#include "collector/server/run_clock.h"
#include "collector/server/server.h"
#include "collector/store/layout.h"
#include "collector/timeline/text.h"

static struct job *open_job(const Pb__Hello *hello, const char *directory)
{
    bool continues = hello->resumed || hello->parent || (hello->inherited_key && !hello->run_name.len);
    char *name = text_from_field(hello->run_name), *script = text_from_field(hello->script);
    char *path = run_folder_open(directory, name, script, hello->run_key, continues);
    /* A budget of 0 keeps no detail, where the store takes 0 for no limit. */
    struct store_options options = {.continues = continues,
                                    .max_detail_bytes = hello->max_disk_bytes ? hello->max_disk_bytes : 1,
                                    .now_ns = run_clock_now()};
    struct store *store = path ? store_open(path, options) : NULL;
    int error = errno;
    free(name);
    free(script);
    if (!store) {
        free(path);
        errno = error;
        return NULL;
    }
    struct job *job = allocate(1, sizeof *job);
    *job = (struct job){.key = hello->run_key,
                        .directory = text_format("%s", directory),
                        .path = path,
                        .store = store,
                        .hang_ns = hello->hang_ns};
    DL_APPEND(server.jobs, job);
    return job;
}

struct job *job_for(const Pb__Hello *hello, char **directory)
{
    const char *given = hello->directory.len ? (const char *)hello->directory.data : "";
    *directory =
        server.directory ? text_format("%s", server.directory) : text_format("%.*s", (int)hello->directory.len, given);
    if ((*directory)[0] != '/') {
        errno = strstr(*directory, "://") ? EPROTONOSUPPORT : EINVAL;
        return NULL;
    }
    struct job *job;
    DL_FOREACH (server.jobs, job)
        if (job->key == hello->run_key && strcmp(job->directory, *directory) == 0)
            return job;
    return open_job(hello, *directory);
}

static void report_error(struct job *job, int error)
{
    struct connection *listener = job->clients ? job->clients->connection : NULL, *connection;
    DL_FOREACH (server.connections, connection)
        if (!listener && connection->awaits_receipt)
            listener = connection;
    if (!error || job->has_reported_error || !listener)
        return;
    char *line = text_format("records are being lost: cannot write to %s: %s", job->path, strerror(-error));
    connection_notify(listener, line);
    free(line);
    job->has_reported_error = true;
}

static void close_job(struct job *job, uint64_t now_ns)
{
    report_error(job, store_close(job->store, now_ns));
    DL_DELETE(server.jobs, job);
    free(job->directory);
    free(job->path);
    free(job);
}

void jobs_flush(uint64_t now_ns, bool all)
{
    struct job *job, *next;
    DL_FOREACH_SAFE (server.jobs, job, next) {
        if (!job->clients) {
            close_job(job, now_ns);
        } else if (all || job->wants_flush) {
            job->wants_flush = false;
            store_flush(job->store, now_ns);
            report_error(job, store_error(job->store));
        }
    }
}
