#include "tools/import/names.h"

#include <fnmatch.h>

#include "collector/support/text.h"
#include "proto/fields.h"
#include "proto/os/hash.h"
#include "proto/record.h"
#include "tools/import/python_names.h"

enum {
    NAME_OVERHEAD_BYTES = 400, /* what a name takes besides its text, here and in the timeline, which keeps a copy */
    MAX_NUMBERED_STEPS = 10000,
};

/* The first pattern that fits is taken. */
static const struct {
    enum trace_kind kind;
    enum meaning meaning;
    const char *pattern;
} MEANINGS[] = {
    {TRACE_LABEL, MEANS_PROFILER_STEP, PROFILER_STEP_PREFIX "*"},
    {TRACE_LABEL, MEANS_COLLECTIVE, "nccl:*"},

    {TRACE_OPERATOR, MEANS_NODE_EVALUATION, "autograd::engine::evaluate_function*"},

    {TRACE_PYTHON, MEANS_MODULE_CALL, MODULE_CALL_PREFIX "*"},
    {TRACE_PYTHON, MEANS_ENGINE_BUILTIN, "<built-in method run_backward of *"},

    {TRACE_CUDA_CALL, MEANS_SYNC, "*Synchronize*"},
    {TRACE_CUDA_CALL, MEANS_LAUNCH, "*Memcpy*Async*"},
    {TRACE_CUDA_CALL, MEANS_SYNC, "*Memcpy*"},
    {TRACE_CUDA_CALL, MEANS_LAUNCH, "*@(Launch*Kernel|GraphLaunch|Memset)*"},
    {TRACE_CUDA_CALL, MEANS_ALLOCATION, "@(cuda|hip)@(Malloc|Free|Host@(Alloc|Register|Unregister))*"},
    {TRACE_CUDA_CALL, MEANS_ALLOCATION, "cuMem@(Alloc|Free|Create|Release|Map|Unmap|SetAccess)*"},
    {TRACE_CUDA_CALL, MEANS_ALLOCATION, "cuMemHost@(Alloc|Register|Unregister)*"},

    {TRACE_KERNEL, MEANS_NCCL_KERNEL, "*nccl*"},
    {TRACE_MEMCPY, MEANS_COPY_TO_HOST, "Memcpy DtoH*"},
};

static enum meaning meaning_of(enum trace_kind kind, const char *text)
{
    for (size_t i = 0; i < COUNT_OF(MEANINGS); i++)
        if (MEANINGS[i].kind == kind && fnmatch(MEANINGS[i].pattern, text, FNM_EXTMATCH) == 0)
            return MEANINGS[i].meaning;
    return MEANS_NOTHING;
}

static enum function_role role_of(const struct trace_names *names, enum subject_kind kind, const char *text)
{
    return rules_match(names->rules, (struct rule_subject){.kind = kind, .text = text}).role;
}

static void classify_frame(const struct trace_names *names, struct trace_name *name)
{
    Pb__Name parts = PB__NAME__INIT;
    python_name_describe(names->rules, name->text, name->length, &parts);
    char *file = text_from_field(parts.file), *function = text_from_field(parts.text);
    struct ruling ruling =
        rules_match(names->rules, (struct rule_subject){.file = file, .text = function, .lacks_class = true});
    name->role = ruling.role;
    /* A trace that `prof export` wrote may have such frames too. */
    if (strcmp(file, INFERRED_FILE) == 0)
        role_from_word(function, strlen(function), &name->role);
    if (!name->meaning && ruling.probe == PROBE_MODULE)
        name->meaning = MEANS_MODULE_DETAIL;
    free(file);
    free(function);
}

static void classify(const struct trace_names *names, struct trace_name *name)
{
    /* Older versions of torch file labels under operators. */
    if (name->kind == TRACE_OPERATOR &&
        (meaning_of(TRACE_LABEL, name->text) || role_of(names, SUBJECT_TRACE_LABEL, name->text)))
        name->kind = TRACE_LABEL;
    name->meaning = meaning_of(name->kind, name->text);
    if (name->kind == TRACE_PYTHON)
        classify_frame(names, name);
    else if (name->kind == TRACE_LABEL || name->kind == TRACE_OPERATOR)
        name->role =
            role_of(names, name->kind == TRACE_LABEL ? SUBJECT_TRACE_LABEL : SUBJECT_TRACE_OPERATOR, name->text);
}

struct trace_name *trace_names_add(struct trace_names *names, enum trace_kind kind, const char *text, size_t length)
{
    struct trace_name *name = allocate(1, sizeof *name + length + 1);
    memcpy(name->text, text, length);
    name->length = length;
    name->id = (uint32_t)names->by_id.count;
    name->first_ns = UINT64_MAX;
    name->kind = kind;
    classify(names, name);
    names->bytes += NAME_OVERHEAD_BYTES + 2 * length;
    return *ARRAY_PUSH(&names->by_id) = name;
}

struct trace_name *trace_names_imply(struct trace_names *names, enum function_role role)
{
    char *text = text_format(INFERRED_FILE "(0): %s", role_properties(role)->word);
    struct trace_name *name = trace_names_add(names, TRACE_PYTHON, text, strlen(text));
    free(text);
    return name;
}

void trace_names_init(struct trace_names *names, const struct rule_table *rules)
{
    *names = (struct trace_names){.rules = rules};
    ARRAY_EXTEND(&names->by_id, 1);
    for (enum trace_kind kind = 0; kind < TRACE_IGNORED; kind++)
        names->unknown[kind] = trace_names_add(names, kind, "(unknown)", strlen("(unknown)"));
    names->unnumbered_step = trace_names_add(names, TRACE_LABEL, PROFILER_STEP_PREFIX, strlen(PROFILER_STEP_PREFIX));
}

void trace_names_free(struct trace_names *names)
{
    for (size_t kind = 0; kind < COUNT_OF(names->by_text); kind++)
        HASH_CLEAR(hh, names->by_text[kind]);
    ARRAY_EACH (name, &names->by_id)
        free(*name);
    ARRAY_FREE(&names->by_id);
}

struct trace_name *trace_names_get(struct trace_names *names, enum trace_kind kind, const char *text, size_t length)
{
    struct trace_name *name;
    unsigned hash = (unsigned)hash_bytes(text, length, 0);
    HASH_FIND_BYHASHVALUE(hh, names->by_text[kind], text, length, hash, name);
    if (name)
        return name;
    /* Labels can be made up without end, and must not crowd out the names that the figures depend on. */
    bool is_range = kind == TRACE_LABEL || kind == TRACE_OPERATOR;
    bool is_full = names->bytes > (is_range ? LIMIT_NAME_TABLE_BYTES / 4 * 3 : LIMIT_NAME_TABLE_BYTES);
    if (is_range && text_starts_with(text, PROFILER_STEP_PREFIX) && (is_full || ++names->steps > MAX_NUMBERED_STEPS))
        return names->unnumbered_step;
    if (is_full) {
        names->turned_away++;
        return names->unknown[kind];
    }
    name = trace_names_add(names, kind, text, length);
    HASH_ADD_KEYPTR_BYHASHVALUE(hh, names->by_text[kind], name->text, length, hash, name);
    return name;
}

static Pb__NameKind stored_kind(const struct trace_name *name)
{
    switch (name->kind) {
    case TRACE_CUDA_CALL:
        return name->meaning == MEANS_SYNC         ? PB__NAME_KIND__NAME_CUDA_SYNC
               : name->meaning == MEANS_ALLOCATION ? PB__NAME_KIND__NAME_CUDA_ALLOC
                                                   : PB__NAME_KIND__NAME_CUDA_CALL;
    case TRACE_OPERATOR:
        return PB__NAME_KIND__NAME_OPERATOR;
    case TRACE_KERNEL:
        return PB__NAME_KIND__NAME_KERNEL;
    case TRACE_MEMCPY:
        return PB__NAME_KIND__NAME_MEMCPY;
    case TRACE_MEMSET:
        return PB__NAME_KIND__NAME_MEMSET;
    default:
        return PB__NAME_KIND__NAME_PYTHON;
    }
}

void trace_name_describe(const struct trace_names *names, const struct trace_name *name, Pb__Name *message)
{
    pb__name__init(message);
    PB_SET(message, id, name->id);
    PB_SET(message, kind, stored_kind(name));
    PB_SET(message, text, pb_bytes(name->text, name->length));
    if (name->kind != TRACE_PYTHON)
        return;
    python_name_describe(names->rules, name->text, name->length, message);
    PB_SET(message, role, name->role);
}
