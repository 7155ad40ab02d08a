/* Layers: the nn.Modules that the job knows by their paths. Each thread is in one or in none, and each has its time in
 * the windows' totals. They are kept out of the call tree, which would otherwise grow with the size of the model. */
#pragma once

#include "collector/format/layer_part.h"
#include "collector/timeline/names.h"

struct frame;
struct thread;
struct timeline;

/* A layer, as called from another. A shared module is one of these for each of its callers, all with the same texts.
 * It lasts as long as its timeline. */
struct layer {
    const char *path; /* as in named_modules(): empty for the model itself */
    const char *class_name;
    const char *model; /* the class of the outermost module, with "#2" for a second of that class */

    /* The rest is for layers.c. */
    struct layer_key {
        const struct layer *caller;
        struct layer_tally *tally;
    } key;
    UT_hash_handle hh;
};

struct open_layer {
    const struct layer *layer; /* may be NULL for a node */
    struct name *name;         /* by which its frame was entered. NULL for a node of a backward pass */
    uint32_t depth;            /* of that frame, or of the one that the node runs under */
    bool is_in_node;
    uint32_t ticket; /* of a node that is not yet known: see struct launch_layer */
};

struct thread_layers {
    ARRAY(struct open_layer) open;
    const struct layer *last_node;
    uint64_t last_node_pass, settled_ns;
};

/* Time that does not count yet: of forward passes, and of backward passes in the running and the closed deep turns. */
enum holding {
    HELD_FORWARD,
    HELD_RUNNING,
    HELD_CLOSED,
    HOLDING_COUNT
};

struct held_time {
    ARRAY(struct layer_tally *) tallies;
    uint64_t since_ns, until_ns; /* 0 if there is none */
};

enum {
    KNOWN_DROPPED_TURNS = 16,
    KNOWN_TICKETS = 1 << 14
};

struct layers {
    struct layer_tally *tallies;
    struct layer *table;
    struct held_time held[HOLDING_COUNT];
    struct {
        uint64_t since_ns, until_ns;
    } dropped[KNOWN_DROPPED_TURNS]; /* whose GPU records may be yet to come */
    size_t dropped_count;
    /* The outermost layer of the nodes of a backward pass, unless they are of several models. */
    const struct layer *model_of_pass;
    uint64_t pass;
    const struct layer **of_tickets; /* the last KNOWN_TICKETS, by number modulo that. NULL until there are any */
    uint32_t tickets;
    struct name *measured_steps;
    bool has_met_limit;
};

/* The innermost layer that a thread is in, or NULL. In a node of a backward pass, that is the layer that made it. */
const struct layer *layers_current(const struct thread *thread);

/* Autograd evaluates a node, with its hooks and the adding up of its results. Until it is told whose the node is, it
 * is taken for the last one's, as is right for the node that accumulates a parameter's gradient. */
void layers_node_begins(struct timeline *timeline, struct thread *thread);
/* `layer` is what layers_current() gave for the forward operator, and may be NULL. */
void layers_node_is_of(struct timeline *timeline, struct thread *thread, const struct layer *layer);
void layers_node_ends(struct timeline *timeline, struct thread *thread);

/* Time goes to the innermost layer by the phase of the innermost frame, so settle before either changes. */
void layers_settle(struct timeline *timeline, struct thread *thread);

/* The innermost frame has just been entered, by this NAME_LAYER. */
void layers_enter(struct timeline *timeline, struct thread *thread, struct name *name, bool is_call);
void layers_frame_ends(struct timeline *timeline, struct thread *thread);
/* The NAME_LAYER by which the frame at this depth was entered, or NULL. */
const struct name *layers_name_at(const struct thread *thread, uint32_t depth);

struct launch_layer {
    const struct layer *layer; /* may be NULL */
    uint8_t part;              /* that its GPU time counts in, or LAYER_PART_COUNT */
    /* Hooks run before it is known whose node they belong to. Their launches get a number, to ask again by. Else 0. */
    uint32_t ticket;
};

/* For a launch that the frame `caller` makes. */
struct launch_layer layers_of_launch(const struct timeline *timeline, const struct thread *thread,
                                     const struct frame *caller);
const struct layer *layers_of_record(const struct timeline *timeline, struct launch_layer launch);
void layers_add_gpu_time(struct timeline *timeline, const struct layer *layer, enum layer_part part, uint64_t launch_ns,
                         uint64_t duration_ns);

/* Before the step's window may close. */
void layers_step_ends(struct timeline *timeline, uint64_t end_ns);
void layers_time_is_outside_steps(struct timeline *timeline, uint64_t from_ns, uint64_t to_ns);

/* See struct deep_events. */
void layers_turn_ends(struct timeline *timeline);
void layers_turns_are_judged(struct timeline *timeline, uint32_t steps);

void layers_free(struct layers *layers);
