#include "collector/store/store.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utlist.h>

#include "collector/store/layout.h"
#include "collector/store/machine.h"
#include "collector/store/split.h"
#include "collector/timeline/text.h"
#include "proto/clock.h"
#include "proto/fields.h"

struct store {
    char *path, *host;
    int lock; /* the part's folder, locked for as long as its writer lives */
    Pb__Part part;
    struct log summaries, detail;
    uint64_t events_in_frame;
    struct recording *recordings;
    int error;
    struct batch_builder restated;
};

static void note_error(struct store *store, int error)
{
    if (error && !store->error) {
        store->error = error;
        store->part.storage_error = strerror(-error);
    }
}

int store_error(const struct store *store)
{
    return store->error;
}

void store_keep_present(struct store *store)
{
    log_keep_present(&store->detail);
}

/* On a full disk the detail gives way, so that the summaries go on and can say so. Returns whether to try again. */
static bool make_room_after(struct store *store, int error)
{
    note_error(store, error);
    return (error == -ENOSPC || error == -EDQUOT) && log_shrink(&store->detail);
}

static void flush_detail(struct store *store)
{
    int error = log_flush(&store->detail);
    if (error) {
        PB_SET(&store->part, unstored_events, store->part.unstored_events + store->events_in_frame);
        log_drop_frame(&store->detail);
        make_room_after(store, error);
    }
    store->events_in_frame = 0;
}

/* A frame that cannot be written waits for the next flush, until it is full. */
static void flush_summaries(struct store *store)
{
    while (make_room_after(store, log_flush(&store->summaries)))
        continue;
    if (store->summaries.frame.records.count >= log_frame_target(&store->summaries))
        log_drop_frame(&store->summaries);
}

static void add_whole_summary(void *context, const Pb__Record *record)
{
    struct store *store = context;
    if (store->summaries.frame.records.count >= log_frame_target(&store->summaries))
        flush_summaries(store);
    if (!frame_add(&store->summaries.frame, record))
        note_error(store, -EMSGSIZE);
}

static void add_summary(struct store *store, const Pb__Record *record)
{
    record_split(record, add_whole_summary, store);
}

static void on_summary(void *context, Pb__Record *record)
{
    struct recording *recording = context;
    PB_SET(record, process_id, recording->id);
    add_summary(recording->store, record);
}

static void describe_part(struct store *store, uint64_t now_ns, struct pool *pool)
{
    Pb__Part *part = &store->part;
    PB_SET(part, collector_cpu_ns, clock_ns(CLOCK_PROCESS_CPUTIME_ID));
    PB_SET(part, collector_peak_bytes, machine_own_peak_bytes());
    PB_SET(part, written_ns, now_ns);
    PB_SET(part, written_realtime_ns, clock_ns(CLOCK_REALTIME));
    PB_SET(part, summary_frames, store->summaries.frame_count);
    PB_SET(part, deleted_segments, store->detail.deleted_count);
    PB_SET(part, disk_bytes, log_bytes(&store->detail) + log_bytes(&store->summaries));
    part->n_detail = store->detail.segments.count;
    part->detail = pool_messages(pool, &pb__segment__descriptor, part->n_detail);
    for (size_t i = 0; i < part->n_detail; i++) {
        const struct segment *segment = &store->detail.segments.items[i];
        PB_SET(part->detail[i], number, segment->number);
        PB_SET(part->detail[i], bytes, segment->bytes);
        PB_SET(part->detail[i], first_ns, segment->first_ns);
        PB_SET(part->detail[i], last_ns, segment->last_ns);
    }
}

static Pb__Process *describe_process(const struct recording *recording, Pb__Position *position, struct pool *pool)
{
    Pb__Process *process = pool_take(pool, 1, sizeof *process);
    *process = recording->process;
    timeline_describe(recording->timeline, process, pool);
    process->losses[LOSS_MALFORMED] += recording->malformed;
    process->position = position;
    return process;
}

struct live_file {
    int fd, error;
    uint32_t frame_count;
    struct frame_builder frame;
};

static void add_live_frame(void *context, const Pb__Record *record)
{
    struct live_file *live = context;
    long written =
        !live->error && frame_add(&live->frame, record) ? frame_write(&live->frame, ++live->frame_count, live->fd) : 0;
    if (written < 0)
        live->error = (int)written;
}

static int write_live_frames(struct store *store, int fd, uint64_t now_ns)
{
    struct live_file live = {.fd = fd};
    struct pool pool = {0};
    Pb__Record record = PB__RECORD__INIT;
    describe_part(store, now_ns, &pool);
    record.part = &store->part;
    add_live_frame(&live, &record);

    struct recording *recording;
    DL_FOREACH (store->recordings, recording) {
        pool_free(&pool);
        pb__record__init(&record);
        PB_SET(&record, process_id, recording->id);
        record.process = describe_process(recording, timeline_position(recording->timeline, &pool), &pool);
        timeline_preview(recording->timeline, &record, &pool);
        record_split(&record, add_live_frame, &live);
    }
    pool_free(&pool);
    ARRAY_FREE(&live.frame.records);
    return live.error;
}

static int write_live_file(struct store *store, uint64_t now_ns)
{
    int fd = openat(store->lock, "." LIVE_FILE, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (fd < 0)
        return -errno;
    int error = write_live_frames(store, fd, now_ns);
    if (close(fd) != 0 && !error)
        error = -errno;
    if (!error && renameat(store->lock, "." LIVE_FILE, store->lock, LIVE_FILE) != 0)
        error = -errno;
    return error;
}

static void summarize_part(struct store *store, uint64_t now_ns)
{
    struct pool pool = {0};
    Pb__Record record = PB__RECORD__INIT;
    describe_part(store, now_ns, &pool);
    record.part = &store->part;
    add_summary(store, &record);
    pool_free(&pool);
}

void store_flush(struct store *store, uint64_t now_ns)
{
    struct recording *recording;
    DL_FOREACH (store->recordings, recording) {
        timeline_summarize(recording->timeline, now_ns);
        uint64_t unusual_steps = timeline_pulse(recording->timeline).unusual_steps;
        if (unusual_steps != recording->unusual_steps)
            store_keep_present(store);
        recording->unusual_steps = unusual_steps;
        if (recording->has_changed) {
            struct pool pool = {0};
            Pb__Record record = PB__RECORD__INIT;
            record.process = describe_process(recording, NULL, &pool);
            on_summary(recording, &record);
            pool_free(&pool);
        }
        recording->has_changed = false;
    }
    flush_detail(store);
    flush_summaries(store);
    while (make_room_after(store, write_live_file(store, now_ns)))
        continue;
}

static char *make_part_folder(const char *run, const char *host)
{
    char *safe_host = folder_name_for(host), *host_folder = text_format("%s/%s", run, safe_host), *path = NULL;
    int error = -folder_make(host_folder);
    for (unsigned number = 1; !error && !path; number++) {
        path = text_format("%s/%03u", host_folder, number);
        if (mkdir(path, 0777) != 0) {
            error = errno == EEXIST ? 0 : errno;
            free(path);
            path = NULL;
        }
    }
    free(host_folder);
    free(safe_host);
    errno = error;
    return path;
}

struct store *store_open(const char *run, struct store_options options)
{
    const struct machine *machine = machine_this();
    const char *host = options.host ? options.host : machine->host;
    char *path = make_part_folder(run, host);
    int lock = path ? open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (lock < 0) {
        int error = errno;
        free(path);
        errno = error;
        return NULL;
    }
    struct store *store = allocate(1, sizeof *store);
    store->path = path;
    store->lock = lock;
    store->host = text_from_bytes(host, strlen(host));
    log_init(&store->summaries, path, SUMMARY_PREFIX, 0);
    log_init(&store->detail, path, DETAIL_PREFIX, options.max_detail_bytes);

    Pb__Part *part = &store->part;
    pb__part__init(part);
    part->host = store->host;
    part->version = LIBPROF_VERSION;
    /* Without a lock, a reader goes by the age of the live file, as it does on another machine. */
    part->boot_id = flock(lock, LOCK_EX) == 0 ? (char *)machine->boot_id : NULL;
    PB_SET(part, pid_namespace, machine->pid_namespace);
    PB_SET(part, continues, options.continues);
    PB_SET(part, started_ns, options.now_ns);
    summarize_part(store, options.now_ns);
    return store;
}

int store_close(struct store *store, uint64_t now_ns)
{
    flush_detail(store);
    PB_SET(&store->part, closed, true);
    summarize_part(store, now_ns);
    store_flush(store, now_ns);
    int error = store->error;
    log_free(&store->summaries);
    log_free(&store->detail);
    close(store->lock);
    free(store->path);
    free(store->host);
    free(store);
    return error;
}

struct recording *recording_begin(struct store *store, uint64_t id, uint32_t pid, const char *step_marker)
{
    struct recording *recording = allocate(1, sizeof *recording);
    recording->id = id;
    recording->store = store;
    recording->has_changed = true;
    recording->timeline =
        timeline_new(pid, step_marker, (struct timeline_observer){.context = recording, .summary = on_summary});
    pb__process__init(&recording->process);
    PB_SET(&recording->process, pid, pid);
    DL_APPEND(store->recordings, recording);
    return recording;
}

struct detail_piece {
    struct store *store;
    struct time_span span;
};

static void add_detail(void *context, const Pb__Record *record)
{
    const struct detail_piece *piece = context;
    struct store *store = piece->store;
    struct frame_builder *frame = &store->detail.frame;
    if (!frame->first_ns || piece->span.first_ns < frame->first_ns)
        frame->first_ns = piece->span.first_ns;
    if (piece->span.last_ns > frame->last_ns)
        frame->last_ns = piece->span.last_ns;
    uint32_t events = record->batch ? record->batch->count : 0;
    if (frame_add(frame, record))
        store->events_in_frame += events;
    else
        PB_SET(&store->part, unstored_events, store->part.unstored_events + events);
    if (frame->records.count >= log_frame_target(&store->detail))
        flush_detail(store);
}

int recording_add_batch(struct recording *recording, Pb__Batch *batch)
{
    struct store *store = recording->store;
    struct pool pool = {0};
    Pb__Record record = PB__RECORD__INIT;
    PB_SET(&record, process_id, recording->id);
    if (timeline_restate(recording->timeline, store->detail.frame_count + 1, batch->ring, &store->restated))
        record.restated = &store->restated.batch;
    struct detail_piece piece = {.store = store};
    int error = timeline_apply(recording->timeline, batch, &piece.span);
    timeline_take_new_names(recording->timeline, &record, &pool);
    record.batch = batch;
    record_split(&record, add_detail, &piece);
    pool_free(&pool);
    return error;
}

void recording_end(struct recording *recording)
{
    const Pb__Process *ended = &recording->process;
    bool died = ended->ending == PB__ENDING__ENDING_SIGNAL || ended->ending == PB__ENDING__ENDING_UNKNOWN;
    struct pool pool = {0};
    /* The open frames are taken first, and the totals once those have been ended. */
    Pb__Position *position = message_copy(timeline_position(recording->timeline, &pool));
    timeline_finish(recording->timeline, ended->end_ns, died || recording->ended_abruptly);
    Pb__Record record = PB__RECORD__INIT;
    record.process = describe_process(recording, position, &pool);
    on_summary(recording, &record);
    if (died || ended->code)
        store_keep_present(recording->store);

    message_free(position);
    pool_free(&pool);
    DL_DELETE(recording->store->recordings, recording);
    timeline_free(recording->timeline);
    free(recording);
}
