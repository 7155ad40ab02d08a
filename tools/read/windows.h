/* Where a process's time went during some steps: totals by name, and a call tree. */
#pragma once

#include "tools/read/names.h"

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
    uint32_t unnumbered_steps; /* it also covers this many that came before step 0 */
    bool is_paused;            /* it holds deep steps or part of a pause, and is in no figure per step */
    bool precedes_steps;       /* it ended before step 0 began */
    size_t total_count, node_count, nodes_after_steps;
    struct total *totals;
    struct call_node *nodes;
    uint8_t *operators; /* a packed pb.OperatorTable */
    size_t operator_bytes;
};

typedef ARRAY(struct window) window_list;

struct window_reading {
    window_list list;
    ARRAY(struct total) totals; /* of a window whose last piece is yet to come */
};

/* `offset` is added to the stored steps. Returns false, adding nothing, if the columns do not fit together. */
bool window_reading_add(struct window_reading *reading, const Pb__Window *stored, uint32_t offset, struct names *names);
void window_reading_detach(struct window_reading *reading);
void window_reading_free(struct window_reading *reading);

/* Replaces each symbol by the one at its index. */
void windows_rename(const window_list *windows, const struct symbol *const *symbols);

void window_free(struct window *window);
void windows_free(window_list *windows);
