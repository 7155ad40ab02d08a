/* A run's summaries, read into memory. Reading changes nothing, and works while the collector is writing. */
#pragma once

#include <uthash.h>

#include "collector/store/layout.h"
#include "collector/timeline/markers.h"
#include "proto/record.h"
#include "proto/store.pb-c.h"

/* A name, one for the whole run however many processes use it. Its strings are valid UTF-8 and never NULL. */
struct symbol {
    const char *text, *file, *module;
    Pb__NameKind kind;
    Pb__Origin origin;
    uint32_t line;
    uint32_t index;          /* in run.symbols */
    struct symbol *function; /* the same without `module`: itself for most */
    UT_hash_handle hh;
};

struct total {
    const struct symbol *symbol;
    uint64_t calls, total_ns, self_ns, gpu_ns;
};

struct call_node {
    const struct symbol *symbol;
    uint64_t calls, self_ns, gpu_idle_ns;
    int32_t parent; /* an earlier index, or -1 */
    uint16_t line;
    uint8_t phase;
};

struct window {
    uint64_t start_ns, end_ns;
    uint32_t first_step, end_step, lead_thread;
    size_t total_count, node_count, nodes_after_steps;
    struct total *totals;
    struct call_node *nodes;
};

struct step {
    uint64_t start_ns, end_ns;
    uint64_t phases_ns[PHASE_COUNT];
    uint64_t compile_ns, resident_bytes, run_delay_ns;
};

struct gpu_figures {
    uint64_t kernels, operations, unattributed;
    int64_t compute_ns, exposed_comm_ns, exposed_copy_ns, idle_ns;
    uint64_t launched_ns[PHASE_COUNT], idle_during_ns[PHASE_COUNT];
    uint64_t device_bytes;
};

struct collective {
    const char *operation, *group, *module; /* interned: equal texts have equal addresses. "" if unknown */
    uint64_t entry_ns, end_ns, bytes;
    uint64_t sequence; /* plus 1; 0 if unknown */
    uint64_t wait_ns;  /* for a late peer. The analysis fills in this and the last two */
    int32_t step;
    uint32_t group_size;
    bool on_gpu, inferred, is_async, is_matched, was_last;
};

typedef ARRAY(struct window) window_list;
typedef ARRAY(struct collective) collective_list;

struct part {
    char *path;
    Pb__Part *info;
    size_t host;  /* numbers the hosts of the run */
    uint32_t age; /* 0 for its host's newest attempt, 1 for the one before */
    bool is_being_written;
    uint32_t damaged_frames;
};

struct process {
    uint64_t id;
    const struct part *part; /* the last that it was recorded in */
    Pb__Process *info;       /* never NULL, and nor is its status */
    uint64_t events, losses[LOSS_KIND_COUNT];
    ARRAY(struct step) steps;      /* by index. One that was in a damaged frame is all zero */
    ARRAY(struct gpu_figures) gpu; /* by step plus 1 */
    collective_list collectives;
    window_list windows;
    uint32_t reconnections;

    /* The reader's own: what earlier collectors had of this process. */
    uint64_t earlier_events, earlier_losses[LOSS_KIND_COUNT];
    uint32_t step_offset;
    ARRAY(struct total) window_totals; /* of a window whose last piece is yet to come */
    UT_hash_handle hh;
};

struct run {
    char *path; /* the first that was given */
    ARRAY(struct part *) parts;
    size_t host_count;
    ARRAY(struct process *) processes;
    ARRAY(struct symbol *) symbols;

    size_t skipped_steps;
    struct process *process_table;
    struct symbol *symbol_table;
};

/* Adds the parts under a folder; each folder counts as other hosts. Returns NULL, or a message that the caller frees.
 */
char *run_read(struct run *run, const char *folder);
void run_free(struct run *run);

struct process *run_find_process(const struct run *run, uint64_t id);

/* Windows and collectives are held for one host at a time, and read again when another's are asked for. So a list lasts
 * until the next call about another host, and a loop over many processes should take them in the run's order. */
const window_list *process_windows(const struct process *process);

static inline uint64_t step_duration_ns(const struct step *step)
{
    uint64_t total = 0;
    for (int phase = 0; phase < PHASE_COUNT; phase++)
        total += step->phases_ns[phase];
    return total;
}

/* All but waiting for peers and for the GPU. */
static inline uint64_t step_work_ns(const struct step *step)
{
    return step_duration_ns(step) - step->phases_ns[PHASE_COLLECTIVES] - step->phases_ns[PHASE_GPU_WAIT];
}

void gpu_figures_add(struct gpu_figures *sum, const struct gpu_figures *part);

/* Takes one summary record into the run. For run.c. */
void run_take_record(struct run *run, struct part *part, const Pb__Record *record);
