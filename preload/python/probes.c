#include "preload/python/probes.h"

#include <fnmatch.h>

#include "preload/identity.h"
#include "preload/python/frames.h"
#include "preload/python/process_group.h"
#include "preload/sources.h"
#include "proto/fields.h"

struct probe_call {
    struct writer *writer;
    struct open_frame *frame; /* already entered, except for a rule that renames it */
    py_object *argument;      /* NULL if the function has no such argument */
};

struct rule {
    const char *file;      /* a pattern for fnmatch() */
    const char *functions; /* each between spaces */
    const char *argument;
    void (*at_entry)(struct probe_call call);
    void (*at_exit)(void); /* runs if at_entry is NULL or sets FRAME_PROBE_AT_EXIT */
};

static bool is_instance_of(const py_object *object, const char *class_name)
{
    for (const py_object *type = object ? object_type(object) : NULL; type; type = pointer_at(type, TYPE_BASE))
        if (strcmp(pointer_at(type, TYPE_NAME), class_name) == 0)
            return true;
    return false;
}

static void note_text(struct writer *writer, enum note_type type, uint64_t number, py_object *string)
{
    struct python_text text = python_text_of(string);
    writer_note(writer, type, &number, 1, text.bytes, text.length);
    python_text_release(text);
}

static void name_module(struct probe_call call)
{
    if (call.argument)
        call.frame->name =
            code_name_for_module((py_object *)call.frame->identity, call.frame->name, object_type_name(call.argument));
}

static void enter_profiler_context(struct probe_call call)
{
    if (!is_instance_of(call.argument, "record_function"))
        return;
    py_object *label = python_attribute(call.argument, "name");
    note_text(call.writer, NOTE_RANGE_PUSH, DOMAIN_LABEL, label);
    py.Py_DecRef(label);
}

static void exit_profiler_context(struct probe_call call)
{
    if (is_instance_of(call.argument, "record_function"))
        writer_note(call.writer, NOTE_RANGE_POP, &(uint64_t){DOMAIN_LABEL}, 1, NULL, 0);
    else if (is_instance_of(call.argument, "profile"))
        call.frame->flags |= FRAME_PROBE_AT_EXIT;
}

static void yield_cupti(struct probe_call call)
{
    (void)call;
    if (source_is_wanted(PB__SOURCE__SOURCE_CUDA))
        cuda_source_yield();
}

static void reclaim_cupti(void)
{
    if (source_is_wanted(PB__SOURCE__SOURCE_CUDA))
        cuda_source_reclaim();
}

static void start_action(struct probe_call call)
{
    note_text(call.writer, NOTE_RANGE_PUSH, DOMAIN_ACTION, call.argument);
}

static void stop_action(struct probe_call call)
{
    writer_note(call.writer, NOTE_RANGE_POP, &(uint64_t){DOMAIN_ACTION}, 1, NULL, 0);
}

static void identify_optimizer(struct probe_call call)
{
    py_object *optimizer = call.argument;
    if (optimizer && object_has_type_flag(optimizer, TYPE_IS_TUPLE))
        optimizer = py.PyTuple_Size(optimizer) > 0 ? py.PyTuple_GetItem(optimizer, 0) : NULL;
    writer_note(call.writer, NOTE_OPTIMIZER, &(uint64_t){(uintptr_t)optimizer}, 1, NULL, 0);
}

static void set_default_group(struct probe_call call)
{
    process_group_learn_rank(call.argument);
}

static void describe_collective(struct probe_call call)
{
    process_group_describe(call.writer, call.argument);
}

static void become_worker(struct probe_call call)
{
    py.Py_IncRef(call.argument);
    long long id = python_take_integer(call.argument);
    identity_set_worker(id > 0 ? (uint32_t)id : 0);
}

static void name_thread(struct probe_call call)
{
    py_object *name = python_attribute(call.argument, "_name");
    note_text(call.writer, NOTE_THREAD, (uint64_t)call.writer->tid, name);
    py.Py_DecRef(name);
}

static const char COLLECTIVES[] =
    " all_reduce all_reduce_coalesced broadcast reduce all_gather all_gather_single all_gather_into_tensor"
    " all_gather_coalesced gather gather_single scatter reduce_scatter reduce_scatter_single reduce_scatter_tensor"
    " all_to_all all_to_all_single barrier monitored_barrier ";

static const struct rule RULES[] = {
    {"*/torch/nn/modules/module.py", " _call_impl ", "self", name_module, NULL},
    {"*/torch/autograd/profiler.py", " __enter__ ", "self", enter_profiler_context, NULL},
    {"*/torch/autograd/profiler.py", " __exit__ ", "self", exit_profiler_context, reclaim_cupti},
    {"*/torch/autograd/profiler.py", " _prepare_trace ", "self", yield_cupti, NULL},
    {"*lightning*/profilers/*.py", " start ", "action_name", start_action, NULL},
    {"*lightning*/profilers/*.py", " stop ", "action_name", stop_action, NULL},
    {"*/torch/optim/optimizer.py", " wrapper ", "args", identify_optimizer, NULL},
    {"*/torch/*grad_scaler.py", " step ", "optimizer", identify_optimizer, NULL},
    {"*/torch/distributed/distributed_c10d.py", " _update_default_pg ", "pg", set_default_group, NULL},
    {"*/torch/distributed/distributed_c10d.py", COLLECTIVES, "group", describe_collective, NULL},
    {"*/torch/utils/data/_utils/worker.py", " _worker_loop ", "worker_id", become_worker, NULL},
    {"*/threading.py", " _bootstrap_inner ", "self", name_thread, NULL},
    {"*[/ ]os[.>]*", " __setitem__ ", "key", NULL, identity_read_launcher_variables},
};

/* A rule, and where one function keeps the argument that the rule reads. Probe 0 is none. */
static struct probe {
    const struct rule *rule;
    ssize_t local;
} probes[FRAME_PROBE_MASK + 1];
static unsigned probe_count = 1;

static ssize_t index_among(py_object *code, const char *attribute, const char *wanted, ssize_t *count)
{
    py_object *names = python_attribute(code, attribute);
    *count = names ? py.PyTuple_Size(names) : 0;
    ssize_t found = -1;
    for (ssize_t i = 0; i < *count && found < 0; i++) {
        struct python_text name = python_text_of(py.PyTuple_GetItem(names, i));
        found = strcmp(name.bytes, wanted) == 0 ? i : -1;
        python_text_release(name);
    }
    py.Py_DecRef(names);
    return found;
}

static ssize_t local_named(py_object *code, const char *name)
{
    ssize_t local_count, cell_count;
    ssize_t local = index_among(code, "co_varnames", name, &local_count);
    /* Up to 3.10, an argument that a closure uses is moved to a cell behind the locals. */
    ssize_t cell = py.minor < 11 ? index_among(code, "co_cellvars", name, &cell_count) : -1;
    return cell >= 0 ? local_count + cell : local;
}

static bool is_listed(const char *list, struct python_text word)
{
    for (const char *found = list; word.length && (found = strstr(found + 1, word.bytes));)
        if (found[-1] == ' ' && found[strlen(word.bytes)] == ' ')
            return true;
    return false;
}

unsigned probe_for_code(py_object *code, const char *file)
{
    struct python_text function = python_text_of(pointer_at(code, layout.code_name));
    struct probe wanted = {0};
    for (size_t i = 0; i < COUNT_OF(RULES) && !wanted.rule && function.bytes[0]; i++)
        if (is_listed(RULES[i].functions, function) && fnmatch(RULES[i].file, file, 0) == 0)
            wanted = (struct probe){&RULES[i], local_named(code, RULES[i].argument)};
    python_text_release(function);
    /* A generator's arguments may be gone when it resumes. */
    if (!wanted.rule || wanted.local < 0 || (int_at(code, layout.code_flags) & CODE_IS_RESUMABLE))
        return 0;

    for (unsigned i = 1; i < probe_count; i++)
        if (probes[i].rule == wanted.rule && probes[i].local == wanted.local)
            return i;
    if (probe_count == COUNT_OF(probes))
        return 0;
    probes[probe_count] = wanted;
    return probe_count++;
}

void probe_enter(struct writer *writer, struct open_frame entered, const py_frame *frame)
{
    const struct probe *probe = &probes[entered.flags & FRAME_PROBE_MASK];
    const struct rule *rule = probe->rule;
    py_object *argument = reference_at(frame, layout.frame_locals + (int)probe->local * (int)sizeof(void *));
    if (argument && object_type(argument) == py.cell_type)
        argument = pointer_at(argument, CELL_CONTENT);

    struct saved_error saved = python_error_save();
    writer->in_hook = true;
    if (rule->at_entry == name_module)
        name_module((struct probe_call){writer, &entered, argument});
    if (!rule->at_entry)
        entered.flags |= FRAME_PROBE_AT_EXIT;
    writer_enter(writer, entered);
    if (rule->at_entry && rule->at_entry != name_module && frames_top(writer))
        rule->at_entry((struct probe_call){writer, frames_top(writer), argument});
    writer->in_hook = false;
    python_error_restore(saved);
}

void probe_exit(struct writer *writer, unsigned probe)
{
    writer->in_hook = true;
    probes[probe].rule->at_exit();
    writer->in_hook = false;
}
