/* One trace file, read whole: what is known about its process, and its events in order of time. */
#pragma once

#include <signal.h>

#include "tools/import/input_table.h"
#include "tools/import/names.h"
#include "tools/import/reader.h"
#include "tools/import/sorter.h"

/* One ring is the GPU's. */
enum {
    MAX_TRACE_THREADS = LIMIT_THREADS - 1
};

struct trace_thread {
    uint32_t number;
    uint32_t pid, tid; /* 0 where the file has no such number */
    char *name;        /* or NULL */
    uint64_t events, ruled_steps, profiler_steps, optimizer_steps;
    bool runs_python, runs_backward, calls_cuda;
    char key[64];
    UT_hash_handle hh;
};

struct trace {
    bool has_rank;
    uint32_t rank, world_size, pid;
    char *host, *gpu_model; /* or NULL */
    uint64_t gpu_bytes;
    uint64_t base_ns; /* added to an event's times, it gives the run's clock */
    uint64_t first_ns, last_ns;

    struct sorter *events;
    struct trace_names names;
    struct input_table inputs;
    ARRAY(struct trace_thread *) threads;
    struct trace_thread *lead; /* the thread that runs the steps; NULL if there are no threads */
    char *step_marker;
    bool steps_by_optimizers;            /* as a live recording does, for lack of labels */
    uint64_t last_step_ns, last_work_ns; /* the latest starts of a ProfilerStep, and of an operator or a launch */

    /* torch's number of the thread that made the earliest node of a backward pass, which is taken to be the lead. */
    uint32_t forward_thread;
    uint64_t first_node_ns;

    uint64_t counts[TRACE_IGNORED], losses[LOSS_KIND_COUNT];
    uint64_t unreadable, foreign; /* events with no usable time; those of kinds that torch does not write */
    uint64_t untracked_blocks;
    bool has_module_calls, has_several_processes;
    char *shortfall; /* see struct reading */
    bool is_no_trace;

    struct trace_thread *threads_by_key;
    struct sorter *by_correlation;
    const volatile sig_atomic_t *stop;
};

/* Takes `fd` over. Returns NULL, or words to follow the file's name that say why it cannot be used. Either way, call
 * trace_free(). The work ends early once `*stop` is set. */
char *trace_read(struct trace *trace, int fd, const struct rule_table *rules, const char *spill_folder,
                 const volatile sig_atomic_t *stop);
void trace_free(struct trace *trace);

static inline struct trace_name *trace_name_of(const struct trace *trace, const struct trace_event *event)
{
    return trace->names.by_id.items[event->name];
}

/* launches.c: moves the events of `by_correlation` to `events`, each CUDA call with what its GPU work tells of it. */
int compare_correlations(const void *first, const void *second);
void trace_join_launches(struct trace *trace);
