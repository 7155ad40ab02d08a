/* The names in one trace, each with what it means. */
#pragma once

#include <uthash.h>

#include "collector/support/array.h"
#include "proto/events.pb-c.h"
#include "proto/rules/rules.h"
#include "tools/import/event.h"

#define PROFILER_STEP_PREFIX "ProfilerStep#"
#define OPTIMIZER_STEP_PREFIX "Optimizer.step#"

/* The vocabulary of the format itself. What a framework's names mean is in the rules. */
enum meaning {
    MEANS_NOTHING,
    MEANS_PROFILER_STEP,
    MEANS_COLLECTIVE,      /* the label around an NCCL call */
    MEANS_MODULE_CALL,     /* the frame that gives a module's class */
    MEANS_MODULE_DETAIL,   /* the same call again, without the class */
    MEANS_ENGINE_BUILTIN,  /* the call of autograd's C++ engine */
    MEANS_NODE_EVALUATION, /* the operator around a node of a backward pass */
    MEANS_LAUNCH,
    MEANS_SYNC,
    MEANS_ALLOCATION,
    MEANS_NCCL_KERNEL,
    MEANS_COPY_TO_HOST,
};

struct trace_name {
    uint32_t id; /* the same in the timeline */
    enum trace_kind kind;
    enum meaning meaning;
    enum function_role role;
    bool is_defined;            /* in the timeline */
    uint64_t first_ns;          /* its earliest start */
    struct trace_name *as_sync; /* for a CUDA call, its twin for the times that it waits; or NULL */
    size_t length;
    UT_hash_handle hh;
    char text[]; /* terminated */
};

struct trace_names {
    const struct rule_table *rules;   /* the user's, or NULL */
    ARRAY(struct trace_name *) by_id; /* from 1 */
    struct trace_name *by_text[TRACE_IGNORED];
    struct trace_name *unknown[TRACE_IGNORED], *unnumbered_step; /* stand for those that there is no room for */
    size_t bytes, steps;
    uint64_t turned_away;
};

void trace_names_init(struct trace_names *names, const struct rule_table *rules);
void trace_names_free(struct trace_names *names);

/* Finds a name, or adds it. `text` is terminated. */
struct trace_name *trace_names_get(struct trace_names *names, enum trace_kind kind, const char *text, size_t length);

/* Adds a name that trace_names_get() will not find, whatever the limit. */
struct trace_name *trace_names_add(struct trace_names *names, enum trace_kind kind, const char *text, size_t length);

/* Adds the frame that stands for the labels and operators of a role, and is named after it. */
struct trace_name *trace_names_imply(struct trace_names *names, enum function_role role);

/* For a frame, an operator or GPU work. The message borrows the name's text. */
void trace_name_describe(const struct trace_names *names, const struct trace_name *name, Pb__Name *message);
