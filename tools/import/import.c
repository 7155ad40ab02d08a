#include "tools/import/import.h"

#include <errno.h>
#include <ftw.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "collector/support/text.h"
#include "proto/fields.h"
#include "proto/os/hash.h"
#include "tools/import/feed.h"
#include "tools/import/inputs.h"
#include "tools/text/progress.h"

#define UNNAMED_HOST "unknown"

struct imported_rank {
    char *path, *host;
    bool has_rank;
    uint32_t rank, world_size, pid;
};

struct import {
    const char *target;
    const struct rule_table *rules;
    char *workplace, *draft; /* a hidden folder beside the target, and the run that grows in it */
    ARRAY(struct imported_rank) ranks;
    struct import_result result;
    volatile sig_atomic_t *stop;
};

static const char *host_of(const struct trace *trace)
{
    return trace->host ? trace->host : UNNAMED_HOST;
}

static char *conflict_with(const struct imported_rank *other, const struct trace *trace, const char *path)
{
    static const char ADVICE[] = "A run holds one trace for each rank of one job: import them into separate runs";
    if (other->has_rank != trace->has_rank)
        return text_format("%s gives its rank and %s does not. %s", trace->has_rank ? path : other->path,
                           trace->has_rank ? other->path : path, ADVICE);
    if (other->world_size && trace->world_size && other->world_size != trace->world_size)
        return text_format("%s is from a job of %u ranks and %s from one of %u. %s", other->path, other->world_size,
                           path, trace->world_size, ADVICE);
    if (trace->has_rank && other->rank == trace->rank)
        return text_format("%s and %s are both rank %u. %s", other->path, path, trace->rank, ADVICE);
    if (!trace->has_rank && other->pid == trace->pid && strcmp(other->host, host_of(trace)) == 0)
        return text_format("%s and %s are from the same process. %s", other->path, path, ADVICE);
    return NULL;
}

static char *claim_rank(struct import *import, struct trace *trace, const char *path)
{
    ARRAY_EACH (other, &import->ranks) {
        char *conflict = conflict_with(other, trace, path);
        if (conflict)
            return conflict;
    }
    if (!trace->has_rank)
        trace->rank = (uint32_t)import->ranks.count;
    if (!trace->has_rank && trace->rank)
        *ARRAY_PUSH(&import->result.warnings) =
            text_format("%s gives no rank. By its place among the files it is rank %u", path, trace->rank);
    *ARRAY_PUSH(&import->ranks) = (struct imported_rank){.path = text_format("%s", path),
                                                         .host = text_format("%s", host_of(trace)),
                                                         .has_rank = trace->has_rank,
                                                         .rank = trace->rank,
                                                         .world_size = trace->world_size,
                                                         .pid = trace->pid};
    return NULL;
}

static void add_count(path_list *remarks, uint64_t count, const char *what)
{
    if (count)
        *ARRAY_PUSH(remarks) = text_format("%" PRIu64 " event%s %s", count, count == 1 ? "" : "s", what);
}

static path_list remarks_on(const struct trace *trace, uint64_t shortened)
{
    path_list remarks = {0};
    if (trace->shortfall)
        *ARRAY_PUSH(&remarks) = text_format("the trace %s. Its events before that place were kept", trace->shortfall);
    if (trace->has_several_processes)
        *ARRAY_PUSH(&remarks) =
            text_format("the trace holds several processes, which are counted as one. Import each rank's own file");
    add_count(&remarks, trace->unreadable, "left out for lack of a usable time");
    add_count(&remarks, trace->foreign, "left out for being of an unknown kind");
    add_count(&remarks, shortened, "shortened for overlapping others on the same thread");
    add_count(&remarks, trace->inputs.turned_away, "left without shapes, since there are too many kinds of inputs");
    add_count(&remarks, trace->untracked_blocks, "of memory left without a place, since too many blocks were alive");
    return remarks;
}

static bool has_gpu_work(const struct trace *trace)
{
    return trace->counts[TRACE_KERNEL] || trace->counts[TRACE_MEMCPY] || trace->counts[TRACE_MEMSET];
}

static Pb__SourceStatus source_status(Pb__Source source, bool is_there, char *reason_if_not)
{
    Pb__SourceStatus status = PB__SOURCE_STATUS__INIT;
    PB_SET(&status, source, source);
    PB_SET(&status, state, is_there ? PB__SOURCE_STATE__SOURCE_RECORDING : PB__SOURCE_STATE__SOURCE_FAILED);
    status.reason = is_there ? NULL : reason_if_not;
    return status;
}

static void end_recording(struct recording *recording, struct trace *trace, const char *path, path_list remarks)
{
    Pb__SourceStatus python = source_status(
        PB__SOURCE__SOURCE_PYTHON, trace->counts[TRACE_PYTHON],
        "the trace has none, so phases are inferred from its operators. with_stack=True adds functions and modules");
    Pb__SourceStatus cuda = source_status(PB__SOURCE__SOURCE_CUDA, has_gpu_work(trace),
                                          trace->counts[TRACE_CUDA_CALL] ? "the trace has CUDA calls, but no GPU events"
                                                                         : "the trace has no GPU events");
    Pb__Status status = PB__STATUS__INIT;
    PB_SET(&status, rank, trace->rank);
    PB_SET(&status, world_size, trace->world_size);
    status.losses = trace->losses;
    status.n_losses = LOSS_KIND_COUNT;
    status.sources = (Pb__SourceStatus *[]){&python, &cuda};
    status.n_sources = 2;

    const char *slash = strrchr(path, '/');
    Pb__Process *process = &recording->process;
    process->status = &status;
    process->remarks = remarks.items;
    process->n_remarks = remarks.count;
    PB_SET_TEXT(process, script, slash ? slash + 1 : path);
    PB_SET(process, imported, true);
    PB_SET(process, ending, PB__ENDING__ENDING_EXIT);
    PB_SET(process, start_ns, trace->base_ns + trace->first_ns);
    PB_SET(process, end_ns, trace->base_ns + trace->last_ns);
    recording_end(recording);
}

/* Each trace is a part of its host's folder, so that no more than one is open however many there are. */
static char *store_trace(struct import *import, struct trace *trace, const char *path)
{
    struct store *store = store_open(import->draft, (struct store_options){.host = host_of(trace),
                                                                           .continues = import->ranks.count > 1,
                                                                           .now_ns = trace->base_ns + trace->first_ns});
    if (!store)
        return text_format("cannot write %s: %s", import->target, strerror(errno));
    uint64_t id = hash_text(host_of(trace), trace->first_ns) + trace->rank;
    struct recording *recording = recording_begin(store, id, trace->pid, trace->step_marker);
    path_list remarks = remarks_on(trace, feed_trace(trace, recording));
    end_recording(recording, trace, path, remarks);
    ARRAY_EACH (remark, &remarks)
        *ARRAY_PUSH(&import->result.warnings) = text_format("%s: %s", path, *remark);
    path_list_free(&remarks);

    import->result.ranks++;
    import->result.kernels += trace->counts[TRACE_KERNEL];
    for (size_t kind = 0; kind < COUNT_OF(trace->counts); kind++)
        import->result.events += trace->counts[kind];
    int error = -store_close(store, trace->base_ns + trace->last_ns);
    error = error ? error : sorter_error(trace->events);
    return error ? text_format("cannot write %s: %s", import->target, strerror(error)) : NULL;
}

static char *import_file(struct import *import, struct input *input)
{
    const char *path = strcmp(input->path, "-") == 0 ? "standard input" : input->path;
    if (input->open_error)
        return text_format("cannot read %s: %s", path, strerror(input->open_error));
    if (input->fault && input->trace.is_no_trace && input->folder) {
        *ARRAY_PUSH(&import->result.warnings) = text_format("%s %s. It is left out", path, input->fault);
        return NULL;
    }
    char *problem = input->fault ? text_format("%s %s", path, input->fault) : claim_rank(import, &input->trace, path);
    return problem ? problem : store_trace(import, &input->trace, path);
}

static char *refuse_folder(const char *folder)
{
    return access(folder, R_OK) != 0
               ? text_format("cannot read %s: %s", folder, strerror(errno))
               : text_format("%s holds no trace: no .json or .json.gz from torch.profiler", folder);
}

static char *import_all(struct import *import, const char *const *paths, size_t count)
{
    struct inputs inputs = {.rules = import->rules, .spill_folder = import->workplace, .stop = import->stop};
    inputs_list(&inputs, paths, count);
    progress_begin("importing", inputs.bytes);
    char *problem = NULL;
    size_t ranks_before_folder = 0;
    for (struct input *input; !problem && !*import->stop && (input = inputs_take(&inputs));) {
        if (input->path)
            problem = import_file(import, input);
        else if (import->ranks.count == ranks_before_folder)
            problem = refuse_folder(input->folder);
        ranks_before_folder = input->path && input->folder ? ranks_before_folder : import->ranks.count;
    }
    inputs_free(&inputs);
    progress_end();
    return problem;
}

static char *refuse_existing(const char *target)
{
    return text_format("%s exists already. Name another run, or remove it", target);
}

static char *begin_draft(struct import *import)
{
    path_list entries = folder_list(import->target, "");
    struct stat status;
    bool is_taken = entries.count || (lstat(import->target, &status) == 0 && !S_ISDIR(status.st_mode));
    path_list_free(&entries);
    if (is_taken)
        return refuse_existing(import->target);

    char *copy = text_format("%s", import->target);
    const char *parent = dirname(copy);
    char *workplace = text_format("%s/.import-XXXXXX", parent);
    int error = -folder_make(parent);
    free(copy);
    if (error || !mkdtemp(workplace)) {
        error = error ? error : errno;
        free(workplace);
        return text_format("cannot write %s: %s", import->target, strerror(error));
    }
    import->workplace = workplace;
    import->draft = run_folder_open(workplace, "run", "", hash_text(workplace, clock_ns(CLOCK_REALTIME)), false);
    return import->draft ? NULL : text_format("cannot write %s: %s", import->target, strerror(errno));
}

/* rename() replaces an empty folder and no other, so a run that has appeared meanwhile is safe too. */
static char *publish_draft(const struct import *import)
{
    if (rename(import->draft, import->target) == 0)
        return NULL;
    return errno == ENOTEMPTY || errno == EEXIST ? refuse_existing(import->target)
                                                 : text_format("cannot write %s: %s", import->target, strerror(errno));
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    remove(path);
    return 0;
}

struct import_result import_traces(const char *const *paths, size_t count, const char *run,
                                   const struct rule_table *rules, volatile sig_atomic_t *stop)
{
    sig_atomic_t own_stop = 0;
    struct import import = {.target = run, .rules = rules, .stop = stop ? stop : &own_stop};
    char *problem = begin_draft(&import);
    problem = problem ? problem : import_all(&import, paths, count);
    if (*import.stop > 0) {
        free(problem);
        problem = text_format("the import was interrupted");
    }
    import.result.problem = problem ? problem : publish_draft(&import);

    if (import.workplace)
        nftw(import.workplace, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    ARRAY_EACH (rank, &import.ranks) {
        free(rank->path);
        free(rank->host);
    }
    ARRAY_FREE(&import.ranks);
    free(import.workplace);
    free(import.draft);
    return import.result;
}

void import_result_free(struct import_result *result)
{
    ARRAY_EACH (warning, &result->warnings)
        free(*warning);
    ARRAY_FREE(&result->warnings);
    free(result->problem);
}
