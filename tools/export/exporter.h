/* The Perfetto export. Where there is GPU work the detail is replayed twice: a launch's slice must list an arrow for
 * each of its operations, and those come later. */
#pragma once

#include "collector/timeline/state.h"
#include "tools/analysis/job.h"
#include "tools/export/packets.h"

struct export_result {
    uint64_t slices;
    uint32_t damaged_frames;
};

struct export_result export_perfetto(const struct job *job, bool folds, FILE *out);

/* Slices that may overlap get sibling tracks of one name, since Perfetto would pair their ends wrongly on one. */
struct lane {
    uint64_t track, busy_until_ns;
};

typedef ARRAY(struct lane) lanes;

/* A GPU operation, kept between the two replays. */
struct kept_operation {
    struct gpu_operation operation; /* its names are gone; these stand for them */
    const char *name, *function, *module, *range, *collective, *communicator;
    uint64_t collective_bytes;
    Pb__NameKind kind;
    uint32_t timeline; /* which of the process's timelines numbered its launch */
    uint64_t flow;     /* set once its launch has been written */
};

/* One process in the trace. Workers and helpers share their rank's group. */
struct exported_process {
    struct exporter *exporter;
    const struct member *member;
    uint64_t from_ns, to_ns; /* what is wanted, on its own clock */
    /* After a gap in the detail, open frames are stated again with their true starts. They go on from here instead. */
    uint64_t written_ns, resumed_ns;
    struct exported_process *group;
    int32_t pid;    /* of a group */
    uint64_t track; /* of a group; 0 until it is needed */
    uint32_t timeline_count;
    ARRAY(struct exported_thread *) threads;
    lanes started_ranges;
    ARRAY(struct kept_operation) operations;
    ARRAY(uint64_t) memory_tracks; /* by device */
};

struct exporter {
    const struct job *job;
    bool folds; /* see budget.h */
    struct packets *packets;
    struct exported_process *processes; /* by index of member */
    struct taken_id *taken_ids;
    struct kept_text *kept_texts;
    uint64_t flow_count;
    struct export_result result;
};

/* perfetto.c */
uint64_t export_group_track(struct exported_process *process);
uint64_t export_time(const struct exported_process *process, uint64_t time_ns); /* clipped, and on the job's clock */
uint64_t export_lane(struct exported_process *process, lanes *all, const char *name, uint64_t start_ns,
                     uint64_t end_ns);
const char *export_prefix(const struct exported_process *process); /* "worker 0 ", or "" for a rank */
int32_t export_unique_id(struct exporter *exporter, uint32_t wanted);

/* threads.c: observers for the second replay. */
void export_frame(void *process, struct thread *thread);
void export_range(void *process, struct thread *thread, const struct open_range *range, uint64_t end_ns);
void export_mark(void *process, struct thread *thread, const char *text);
void export_threads_free(struct exported_process *process);

/* streams.c */
void export_keep_operation(void *process, const struct gpu_operation *operation);
void export_memory(void *process, uint64_t time_ns, uint32_t device, uint64_t bytes);
void export_index_operations(struct exported_process *process);
uint64_t *export_flows_of_launch(struct exported_process *process, uint64_t launch, size_t *count);
void export_streams(struct exported_process *process);
void export_texts_free(struct exporter *exporter);
