/* What an observer may see of a timeline while it is being called. It writes only what is called its own. */
#pragma once

#include "collector/timeline/operators.h"
#include "collector/timeline/timeline.h"
#include "collector/timeline/tree.h"

enum {
    MAX_LAUNCHES = 1 << 16, /* a launch is known until one that is this much newer takes its place */
    MAX_DEVICES = 64,
};

struct frame {
    struct name *name;
    uint64_t entered_ns, children_ns;
    uint64_t launch; /* the number of the launch that this CUDA call made, or 0 */
    uint32_t node;
    uint16_t line; /* in the frame below */
    uint16_t context;
    uint8_t phase;
    uint8_t argument_count;
    bool is_marked;    /* its role has something to do when it ends */
    bool is_watched;   /* so has its part in a backward pass, its layer or its launch */
    bool has_raised;   /* an exception is ending it */
    bool is_outermost; /* of its function on this stack: recursion counts once in a total */
    bool seen;         /* the observer's own */
};

/* The value with which a function was called. */
struct argument {
    char *name;
    const char *text; /* in the name's memory. NULL for a number */
    int64_t number;
};

struct arguments {
    struct argument items[LIMIT_RULE_ARGUMENTS];
};

struct open_range {
    struct name *name;
    char *text; /* the name's, unless there were too many names */
    uint64_t start_ns;
    uint64_t id; /* for one that may end on another thread; else 0 */
    uint32_t domain, node;
    bool marks_step, is_outermost;
    bool is_repeat; /* of the label around it, whose name it shares */
    bool seen;      /* the observer's own */
    UT_hash_handle hh;
};

/* A thread as it stands. */
struct thread_view {
    uint32_t ring, tid;
    bool runs_steps; /* or may do, while no step has ended */
    uint64_t now;
    uint64_t event_ns;                 /* of its last enter or exit */
    struct frame *frames, *top;        /* frames[0] is the thread itself */
    struct open_range *ranges;         /* outermost first, as the next are */
    struct name *const *native_frames; /* under `top` */
    const struct arguments *arguments; /* by depth, of the frames that count any */
    struct open_operator *operators;
    size_t range_count, native_frame_count, operator_count;
    void **data; /* the observer's own */
};

static inline uint8_t tree_phase(const struct frame *frame)
{
    return frame->context & IN_COMPILE      ? PHASE_COMPILE
           : frame->context & IN_IMPORT     ? PHASE_IMPORT
           : frame->context & IN_EVALUATION ? PHASE_EVALUATION
                                            : frame->phase;
}

/* Empty for a thread that nothing is known of. The caller frees it. */
char *timeline_thread_title(const struct timeline *timeline, const struct thread_view *thread);

/* Finds the thread that is still in the call that made a launch. */
bool timeline_find_launcher(const struct timeline *timeline, uint64_t launch, struct thread_view *found);

/* For the `node` of a GPU operation. */
const struct tree *timeline_call_tree(const struct timeline *timeline);
