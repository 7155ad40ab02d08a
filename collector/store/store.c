#include "collector/store/store.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>
#include <utlist.h>

#include "collector/store/machine.h"
#include "collector/store/seek.h"
#include "collector/store/split.h"
#include "collector/store/state.h"
#include "collector/timeline/text.h"
#include "proto/clock.h"
#include "proto/fields.h"

enum {
    STEPS_KEPT_AT_END = 3,
    LONGEST_KEPT_ENDING_S = 60,
    /* The summaries' budget is this share of the detail's, within bounds. */
    DETAIL_PER_SUMMARY_BYTE = 16,
    MIN_SUMMARY_BYTES = 8 << 20,
    MAX_SUMMARY_BYTES = 1 << 30,
};

enum listing {
    LIST_NO_DETAIL,
    LIST_ALL_DETAIL,
    LIST_UPLOADED_DETAIL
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

const char *store_path(const struct store *store)
{
    return store->path;
}

/* A process's last steps, and what it has done since, as far as that is not long. */
static void keep_last_steps(struct recording *recording, Pb__KeptFor reason, uint64_t now_ns)
{
    struct timeline_pulse pulse = timeline_pulse(recording->timeline);
    uint64_t last_ns = pulse.steps ? pulse.progress_ns : now_ns,
             length_ns = pulse.steps > 1 ? (STEPS_KEPT_AT_END + 1) * pulse.median_step_ns : NS_PER_S;
    struct moment moment = {reason, now_ns + 1, minus_or_zero(last_ns, length_ns), last_ns};
    log_keep(&recording->store->detail, moment);
    if (reason != PB__KEPT_FOR__KEPT_FOR_FAILURE)
        return;
    uint64_t earliest_ns = minus_or_zero(now_ns, LONGEST_KEPT_ENDING_S * NS_PER_S);
    moment.from_ns = last_ns > earliest_ns ? last_ns : earliest_ns;
    moment.to_ns = now_ns;
    log_keep(&recording->store->detail, moment);
    recording->store->failure_ns = now_ns;
}

void store_keep_present(struct store *store)
{
    struct recording *recording;
    DL_FOREACH (store->recordings, recording)
        keep_last_steps(recording, PB__KEPT_FOR__KEPT_FOR_FAILURE, store->part.written_ns);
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
    seek_note_record(&store->summaries.frame, record);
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

static void on_moment(void *context, struct moment moment)
{
    struct recording *recording = context;
    log_keep(&recording->store->detail, moment);
}

static uint64_t own_cpu_ns(void)
{
    struct rusage children = {0};
    getrusage(RUSAGE_CHILDREN, &children);
    struct timeval used;
    timeradd(&children.ru_utime, &children.ru_stime, &used);
    return clock_ns(CLOCK_PROCESS_CPUTIME_ID) + (uint64_t)used.tv_sec * NS_PER_S + (uint64_t)used.tv_usec * 1000;
}

static int compare_segments(const void *a, const void *b)
{
    return COMPARE((*(Pb__Segment *const *)a)->number, (*(Pb__Segment *const *)b)->number);
}

static void describe_part(struct store *store, enum listing listing, uint64_t now_ns, struct pool *pool)
{
    Pb__Part *part = &store->part;
    PB_SET(part, collector_cpu_ns, own_cpu_ns());
    PB_SET(part, collector_peak_bytes, machine_own_peak_bytes());
    PB_SET(part, written_ns, now_ns);
    PB_SET(part, written_realtime_ns, clock_ns(CLOCK_REALTIME));
    PB_SET(part, summary_frames, store->summaries.frame_count);
    PB_SET(part, deleted_segments, store->detail.deleted_count);
    PB_SET(part, disk_bytes, log_bytes(&store->summaries) + store->condensed.bytes);
    part->n_detail = 0;
    part->detail =
        pool_messages(pool, &pb__segment__descriptor, store->sent_detail.count + store->detail.segments.count);
    ARRAY_EACH (segment, &store->sent_detail)
        segment_describe(segment, part->detail[part->n_detail++]);
    ARRAY_EACH (segment, &store->detail.segments) {
        if (segment->is_inherited || segment->sending == SENT)
            continue;
        if (listing == LIST_UPLOADED_DETAIL && segment->sending == UNSENT)
            part->deleted_segments++;
        else
            segment_describe(segment, part->detail[part->n_detail++]);
    }
    qsort(part->detail, part->n_detail, sizeof *part->detail, compare_segments);
    for (size_t i = 0; i < part->n_detail; i++)
        part->disk_bytes += part->detail[i]->bytes;
    part->n_detail = listing == LIST_NO_DETAIL ? 0 : part->n_detail;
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

static int write_live_frames(struct store *store, enum listing listing, int fd, uint64_t now_ns)
{
    struct live_file live = {.fd = fd};
    struct pool pool = {0};
    Pb__Record record = PB__RECORD__INIT;
    describe_part(store, listing, now_ns, &pool);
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
    return close(fd) != 0 && !live.error ? -errno : live.error;
}

static int write_live_file(struct store *store, uint64_t now_ns)
{
    int fd = openat(store->lock, "." LIVE_FILE, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (fd < 0)
        return -errno;
    int error = write_live_frames(store, LIST_ALL_DETAIL, fd, now_ns);
    if (!error && renameat(store->lock, "." LIVE_FILE, store->lock, LIVE_FILE) != 0)
        error = -errno;
    return error;
}

static void summarize_part(struct store *store, enum listing listing, uint64_t now_ns)
{
    struct pool pool = {0};
    Pb__Record record = PB__RECORD__INIT;
    describe_part(store, listing, now_ns, &pool);
    record.part = &store->part;
    add_summary(store, &record);
    pool_free(&pool);
}

void store_flush(struct store *store, uint64_t now_ns)
{
    struct recording *recording;
    DL_FOREACH (store->recordings, recording) {
        timeline_summarize(recording->timeline, now_ns);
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
    store->summaries.frame.last_ns = now_ns;
    flush_summaries(store);
    condenser_tend(store);
    while (make_room_after(store, write_live_file(store, now_ns)))
        continue;
}

int store_write_for_upload(struct store *store, const char *folder, uint64_t now_ns)
{
    /* So that there is a new segment, and with it a new name for the live file. */
    uint32_t frame_count = store->summaries.frame_count;
    summarize_part(store, LIST_NO_DETAIL, now_ns);
    flush_summaries(store);
    log_close_segment(&store->summaries);
    if (store->summaries.frame_count == frame_count)
        return store->error;
    char *path = segment_path(folder, UPLOADED_LIVE_PREFIX, store->summaries.segment_count);
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666), error = fd < 0 ? -errno : 0;
    free(path);
    return error ? error : write_live_frames(store, LIST_UPLOADED_DETAIL, fd, now_ns);
}

path_list store_earlier_parts(const struct store *store)
{
    char *host = text_format("%.*s", (int)(basename(store->path) - store->path - 1), store->path);
    path_list parts = run_parts(host), earlier = {0};
    ARRAY_EACH (part, &parts)
        if (strcmp(*part, store->path) != 0 && !folder_is_locked(*part))
            *ARRAY_PUSH(&earlier) = text_format("%s", *part);
    path_list_free(&parts);
    free(host);
    return earlier;
}

static void take_part(void *context, const Pb__Record *record)
{
    Pb__Part **part = context;
    *part = *part ? *part : message_copy(record->part);
}

static bool is_first_frame(void *context, const struct frame_header *header)
{
    (void)context;
    return header->number == 1;
}

/* By the files, since a collector that was killed has written more than its live file lists. */
static void inherit_detail(struct store *store, const char *path)
{
    Pb__Part *part = NULL;
    char *live = part_live_path(path);
    frames_read(live, UINT64_MAX, (struct frame_visitor){&part, is_first_frame, take_part}, &(struct frame_faults){0});
    path_list files = folder_list(path, DETAIL_PREFIX);
    size_t next = 0, count = part ? part->n_detail : 0;
    ARRAY_EACH (file, &files) {
        uint32_t number = segment_number(*file, DETAIL_PREFIX);
        while (next < count && part->detail[next]->number < number)
            next++;
        if (number)
            log_inherit(&store->detail, *file,
                        next < count && part->detail[next]->number == number ? part->detail[next] : NULL);
    }
    path_list_free(&files);
    message_free(part);
    free(live);
}

/* A spool does not show which numbers the bucket has, so there a part is numbered by the millisecond. */
static char *make_part_folder(const char *run, const char *host, bool is_spool)
{
    char *safe_host = folder_name_for(host), *host_folder = text_format("%s/%s", run, safe_host), *path = NULL;
    int error = -folder_make(host_folder);
    for (uint64_t number = is_spool ? clock_ns(CLOCK_REALTIME) / NS_PER_MS : 1; !error && !path; number++) {
        path = text_format("%s/%03" PRIu64, host_folder, number);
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
    char *path = make_part_folder(run, host, options.is_spool);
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
    if (options.max_detail_bytes) {
        uint64_t share = options.max_detail_bytes / DETAIL_PER_SUMMARY_BYTE;
        store->summary_budget_bytes = share < MIN_SUMMARY_BYTES   ? MIN_SUMMARY_BYTES
                                      : share > MAX_SUMMARY_BYTES ? MAX_SUMMARY_BYTES
                                                                  : share;
        store->summaries.segment_bytes = store->summary_budget_bytes / 16;
        path_list earlier = store_earlier_parts(store);
        ARRAY_EACH (part, &earlier)
            inherit_detail(store, *part);
        path_list_free(&earlier);
    }

    Pb__Part *part = &store->part;
    pb__part__init(part);
    part->host = store->host;
    part->version = LIBPROF_VERSION;
    /* Without a lock, a reader goes by the age of the live file, as it does on another machine. */
    part->boot_id = flock(lock, LOCK_EX) == 0 ? (char *)machine->boot_id : NULL;
    PB_SET(part, pid_namespace, machine->pid_namespace);
    PB_SET(part, continues, options.continues);
    PB_SET(part, started_ns, options.now_ns);
    part->spool = options.is_spool ? store->path : NULL;
    summarize_part(store, LIST_NO_DETAIL, options.now_ns);
    return store;
}

void store_finish(struct store *store, uint64_t now_ns)
{
    if (store->part.closed)
        return;
    condenser_stop(store);
    flush_detail(store);
    PB_SET(&store->part, closed, true);
    store->finished_ns = now_ns;
    summarize_part(store, LIST_ALL_DETAIL, now_ns);
    store_flush(store, now_ns);
}

int store_close(struct store *store, uint64_t now_ns)
{
    store_finish(store, now_ns);
    int error = store->error;
    log_free(&store->summaries);
    log_free(&store->detail);
    ARRAY_FREE(&store->sent_detail);
    free(store->condensed.path);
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
    recording->timeline = timeline_new(
        pid, step_marker, (struct timeline_observer){.context = recording, .summary = on_summary, .moment = on_moment});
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
    /* Workers and helpers are terminated, or leave in silence, all through a healthy run. */
    bool has_stepped = timeline_pulse(recording->timeline).steps > 0,
         is_rank = has_stepped || (ended->status && ended->status->has_group_rank),
         was_killed = ended->ending == PB__ENDING__ENDING_SIGNAL && ended->code != SIGTERM;
    if (was_killed || ((died || ended->code) && (is_rank || !ended->parent)))
        keep_last_steps(recording, PB__KEPT_FOR__KEPT_FOR_FAILURE, ended->end_ns);
    else if (has_stepped)
        keep_last_steps(recording, PB__KEPT_FOR__KEPT_FOR_COMPARISON, ended->end_ns);

    message_free(position);
    pool_free(&pool);
    DL_DELETE(recording->store->recordings, recording);
    timeline_free(recording->timeline);
    free(recording);
}
