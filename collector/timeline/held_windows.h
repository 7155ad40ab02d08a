/* The open window's bounds, and the windows that have ended and wait for the GPU records of their time. */
#pragma once

#include "collector/timeline/tallies.h"

struct window_bounds {
    uint64_t start_ns, end_ns;
    uint32_t first_step, end_step, lead_ring;
    size_t nodes_at_step_end;
    bool begins_training;
    struct window_operators *operators; /* or NULL. They pass from the open window to the held one */
};

struct held_window {
    struct window_bounds bounds;
    struct tallies tallies;
};

struct windows {
    uint64_t first_ns;         /* of the process's first event */
    struct window_bounds open; /* without its ends */
    ARRAY(struct held_window) held;
};

/* The window that holds a time, or the oldest that is still held. NULL stands for the open one. */
struct tallies *window_at(struct windows *windows, uint64_t time_ns);

/* Gives a stretch of one node's time to another, in each window that it reaches into. */
void windows_move_time(struct windows *windows, struct tree *tree, uint64_t from_ns, uint64_t to_ns, uint32_t from_node,
                       uint32_t to_node);
