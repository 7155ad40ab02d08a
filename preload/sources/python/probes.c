#include "preload/sources/python/probes.h"

#include <stdio.h>

#include "preload/recorder/identity.h"
#include "preload/recorder/slots.h"
#include "preload/sources/python/arguments.h"
#include "preload/sources/python/environment.h"
#include "preload/sources/python/frames.h"
#include "preload/sources/python/layer_names.h"
#include "preload/sources/python/models.h"
#include "preload/sources/python/probe_table.h"
#include "preload/sources/python/process_group.h"
#include "preload/sources/python/section.h"
#include "preload/sources/python/turns.h"
#include "preload/sources/python/work_wait.h"

struct probe_call {
    struct writer *writer;
    struct open_frame *frame;     /* already entered, except for the probe that renames it */
    py_object *argument, *option; /* either may be NULL */
    py_object *third, *fourth;    /* the same */
};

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

static void end_label(struct writer *writer, py_object *result)
{
    (void)result;
    writer_note(writer, NOTE_RANGE_POP, &(uint64_t){DOMAIN_LABEL}, 1, NULL, 0);
}

static void enter_profiler_context(struct probe_call call)
{
    if (!python_is_instance_of(call.argument, "record_function"))
        return;
    py_object *label = python_attribute(call.argument, "name");
    note_text(call.writer, NOTE_RANGE_PUSH, DOMAIN_LABEL, label);
    py.Py_DecRef(label);
}

static void exit_profiler_context(struct probe_call call)
{
    if (python_is_instance_of(call.argument, "record_function"))
        end_label(call.writer, NULL);
    else if (python_is_instance_of(call.argument, "profile") || python_is_instance_of(call.argument, "emit_nvtx") ||
             python_is_instance_of(call.argument, "emit_itt"))
        call.frame->flags |= FRAME_PROBE_AT_EXIT;
}

static void yield_cupti(struct probe_call call)
{
    (void)call;
    slots_tell_of_profiler(PROFILER_WILL_START);
}

static void give_up_cupti(struct probe_call call)
{
    (void)call;
    slots_tell_of_profiler(PROFILER_WILL_KEEP_CUPTI);
}

static void reclaim_cupti(struct writer *writer, py_object *result)
{
    (void)writer, (void)result;
    slots_tell_of_profiler(PROFILER_HAS_FINISHED);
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
    /* A plain function is an optimizer by itself. */
    if (!call.argument)
        writer_note(call.writer, NOTE_OPTIMIZER, &(uint64_t){(uintptr_t)call.frame->identity}, 1, NULL, 0);
    else
        models_optimizer_steps(call.writer, optimizer);
    turns_update_begins(call.writer, call.argument ? optimizer : call.frame->identity);
    call.frame->flags |= FRAME_PROBE_AT_EXIT;
}

static void end_update(struct writer *writer, py_object *result)
{
    (void)result;
    turns_update_ends(writer);
}

static void end_loop(struct probe_call call)
{
    if (slots.on_loop_end)
        slots.on_loop_end(call.writer);
}

static void build_optimizer(struct probe_call call)
{
    if (python_is_instance_of(call.argument, "Optimizer")) {
        models_optimizer_is_built(call.argument);
        turns_optimizer_is_built();
    }
}

/* On a GPU, autograd's own threads do the work of a backward pass while its caller waits. */
static void hand_over_to_autograd(struct probe_call call)
{
    writer_mark_handover(call.writer);
    call.frame->flags |= FRAME_PROBE_AT_EXIT;
}

static void take_back_from_autograd(struct writer *writer, py_object *result)
{
    (void)result;
    writer_mark_handover(writer);
    turns_backward_ends(writer);
}

static void identify_graph(struct probe_call call)
{
    writer_note(call.writer, NOTE_GRAPH, &(uint64_t){(uintptr_t)call.argument}, 1, NULL, 0);
}

static void set_default_group(struct probe_call call)
{
    process_group_learn_rank(call.argument);
    work_wait_hook_install();
}

static long long integer_of(py_object *argument)
{
    py.Py_IncRef(argument);
    return python_take_integer(argument);
}

static void expect_handle(struct probe_call call)
{
    work_wait_hook_install();
    call.frame->flags |= FRAME_PROBE_AT_EXIT;
}

static void describe_collective(struct probe_call call)
{
    bool is_async = integer_of(call.option) > 0;
    process_group_describe(call.writer, call.argument, is_async, call.third);
    if (is_async)
        expect_handle(call);
}

static void describe_transfer(struct probe_call call)
{
    process_group_describe_transfer(call.writer, call.argument, integer_of(call.option), integer_of(call.third),
                                    call.fourth);
    expect_handle(call);
}

static void describe_functional(struct probe_call call)
{
    process_group_describe(call.writer, process_group_meant_by(call.argument), true, call.option);
    expect_handle(call);
}

static void note_handle(struct writer *writer, py_object *handle)
{
    struct saved_error saved = python_error_save();
    uint64_t number = process_group_handle(handle);
    if (number)
        writer_note(writer, NOTE_HANDLE, &number, 1, NULL, 0);
    python_error_restore(saved);
}

static void await_tensor(struct probe_call call)
{
    note_handle(call.writer, call.argument);
}

static void describe_ddp(struct probe_call call)
{
    process_group_describe_ddp(call.writer, call.argument, ddp_will_reduce(call.argument));
}

/* A stage of a pipeline runs DDP's forward passes under no_sync(), and arms the last backward pass itself. */
static void describe_stage_backward(struct probe_call call)
{
    py_object *module = integer_of(call.option) > 0 ? python_attribute(call.argument, "submod") : NULL;
    if (python_is_instance_of(module, "DistributedDataParallel"))
        process_group_describe_ddp(call.writer, module, true);
    py.Py_DecRef(module);
}

static void join_default_group(struct probe_call call)
{
    process_group_expect(integer_of(call.argument), integer_of(call.option));
}

/* FSDP2 puts its module's name in labels of its own. These are the same for FSDP1, by the module's class. */
static void label_fsdp1(struct probe_call call, const char *operation)
{
    py_object *module = python_attribute(call.argument, "_fully_sharded_module");
    if (module) {
        char label[128];
        snprintf(label, sizeof label, "FSDP::%s (%.80s)", operation, object_type_name(module));
        writer_note(call.writer, NOTE_RANGE_PUSH, &(uint64_t){DOMAIN_LABEL}, 1, label, strlen(label));
        call.frame->flags |= FRAME_PROBE_AT_EXIT;
    }
    py.Py_DecRef(module);
}

static void label_fsdp1_gather(struct probe_call call)
{
    label_fsdp1(call, "all_gather");
}

static void label_fsdp1_reduce(struct probe_call call)
{
    label_fsdp1(call, "reduce");
}

static void change_environment(struct probe_call call)
{
    environment_change_begins();
    call.frame->flags |= FRAME_PROBE_AT_EXIT;
}

static void read_environment(struct writer *writer, py_object *result)
{
    (void)writer, (void)result;
    environment_change_ends();
}

static void become_worker(struct probe_call call)
{
    long long id = integer_of(call.argument);
    identity_set_worker(id > 0 ? (uint32_t)id : 0);
}

static void name_thread(struct probe_call call)
{
    py_object *name = python_attribute(call.argument, "_name");
    note_text(call.writer, NOTE_THREAD, (uint64_t)call.writer->tid, name);
    py.Py_DecRef(name);
}

/* An injected library comes too late for NVTX's own calls, which have long since been made to do nothing. */
static bool stands_in_for_nvtx(void)
{
    return library_is_injected() && source_is_wanted(PB__SOURCE__SOURCE_NVTX);
}

static void push_nvtx(struct probe_call call)
{
    if (stands_in_for_nvtx())
        note_text(call.writer, NOTE_RANGE_PUSH, DOMAIN_NVTX_DEFAULT, call.argument);
}

static void pop_nvtx(struct probe_call call)
{
    if (stands_in_for_nvtx())
        writer_note(call.writer, NOTE_RANGE_POP, &(uint64_t){DOMAIN_NVTX_DEFAULT}, 1, NULL, 0);
}

static void mark_nvtx(struct probe_call call)
{
    if (stands_in_for_nvtx())
        note_text(call.writer, NOTE_MARK, DOMAIN_NVTX_DEFAULT, call.argument);
}

static const struct probe_actions {
    void (*at_entry)(struct probe_call call);
    void (*at_exit)(struct writer *writer,
                    py_object *result); /* runs if at_entry is NULL or sets FRAME_PROBE_AT_EXIT */
} ACTIONS[PROBE_KIND_COUNT] = {
    [PROBE_MODULE] = {name_module, NULL},
    [PROBE_PROFILER_ENTER] = {enter_profiler_context, NULL},
    [PROBE_PROFILER_EXIT] = {exit_profiler_context, reclaim_cupti},
    [PROBE_YIELD_CUPTI] = {yield_cupti, NULL},
    [PROBE_RECLAIM_CUPTI] = {NULL, reclaim_cupti},
    [PROBE_GIVE_UP_CUPTI] = {give_up_cupti, NULL},
    [PROBE_NVTX_PUSH] = {push_nvtx, NULL},
    [PROBE_NVTX_POP] = {pop_nvtx, NULL},
    [PROBE_NVTX_MARK] = {mark_nvtx, NULL},
    [PROBE_ACTION_START] = {start_action, NULL},
    [PROBE_ACTION_STOP] = {stop_action, NULL},
    [PROBE_OPTIMIZER_BUILT] = {build_optimizer, NULL},
    [PROBE_OPTIMIZER] = {identify_optimizer, end_update},
    [PROBE_ENDING] = {end_loop, NULL},
    [PROBE_AUTOGRAD] = {hand_over_to_autograd, take_back_from_autograd},
    [PROBE_GRAPH] = {identify_graph, NULL},
    [PROBE_DEFAULT_GROUP] = {set_default_group, NULL},
    [PROBE_JOIN_GROUP] = {join_default_group, NULL},
    [PROBE_COLLECTIVE] = {describe_collective, note_handle},
    [PROBE_TRANSFER] = {describe_transfer, note_handle},
    [PROBE_FUNCTIONAL] = {describe_functional, note_handle},
    [PROBE_AWAITED] = {await_tensor, NULL},
    [PROBE_DDP] = {describe_ddp, NULL},
    [PROBE_STAGE_BACKWARD] = {describe_stage_backward, NULL},
    [PROBE_FSDP1_GATHER] = {label_fsdp1_gather, end_label},
    [PROBE_FSDP1_REDUCE] = {label_fsdp1_reduce, end_label},
    [PROBE_WORKER] = {become_worker, NULL},
    [PROBE_THREAD] = {name_thread, NULL},
    [PROBE_ENVIRONMENT] = {change_environment, read_environment},
};

_Static_assert(PROBE_TABLE_SIZE == FRAME_PROBE_MASK + 1, "a frame's flags hold any probe's number");

static py_object *local_of(const py_frame *frame, int index)
{
    py_object *local = index < 0 ? NULL : reference_at(frame, layout.frame_locals + index * (int)sizeof(void *));
    return local && object_type(local) == py.cell_type ? section_field(local, layout.cell_content) : local;
}

void probe_enter(struct writer *writer, struct open_frame entered, const py_frame *frame)
{
    const struct probe *probe = &probe_table[entered.flags & FRAME_PROBE_MASK];
    const struct probe_actions *actions = &ACTIONS[probe->kind];

    struct saved_error saved = python_error_save();
    writer->in_hook = true;
    struct section section;
    section_begin(&section);
    py_object *argument = local_of(frame, probe->probed[0]);
    struct module_traits *traits = NULL;
    if (probe->kind == PROBE_MODULE && argument) {
        entered.name = layer_name_of(writer, entered, argument);
        traits = models_module_is_called(writer, argument, entered.identity);
    }
    if (!actions->at_entry && actions->at_exit)
        entered.flags |= FRAME_PROBE_AT_EXIT;
    writer_enter(writer, entered);
    if (probe->kind == PROBE_MODULE && argument && writer->module_depth + 1 == writer->depth)
        turns_pass_begins(writer, argument);
    if (traits && frames_top(writer))
        batch_shape_note(writer, argument, traits, local_of(frame, probe->probed[1]),
                         local_of(frame, probe->probed[2]));
    for (unsigned i = 0; i < probe->shown_count && frames_top(writer); i++)
        argument_record(writer, probe->shown_names[i], local_of(frame, probe->shown[i]));
    if (actions->at_entry && probe->kind != PROBE_MODULE && frames_top(writer))
        actions->at_entry((struct probe_call){writer, frames_top(writer), argument, local_of(frame, probe->probed[1]),
                                              local_of(frame, probe->probed[2]), local_of(frame, probe->probed[3])});
    section_end(&section);
    writer->in_hook = false;
    python_error_restore(saved);
}

void probe_hidden_call(struct writer *writer, unsigned probe, const py_frame *frame)
{
    struct saved_error saved = python_error_save();
    writer->in_hook = true;
    struct section section;
    section_begin(&section);
    ACTIONS[probe_table[probe].kind].at_entry(
        (struct probe_call){.writer = writer, .argument = local_of(frame, probe_table[probe].probed[0])});
    section_end(&section);
    writer->in_hook = false;
    python_error_restore(saved);
}

void probe_open(struct writer *writer, struct open_frame opened, const py_frame *frame)
{
    const struct probe *probe = &probe_table[opened.flags & FRAME_PROBE_MASK];
    void (*at_entry)(struct probe_call) = ACTIONS[probe->kind].at_entry;
    struct probe_call call = {.writer = writer, .frame = &opened, .argument = local_of(frame, probe->probed[0])};
    /* These tell what the frame is. The others tell of its start, which has passed. */
    if (at_entry == name_module || at_entry == name_thread || at_entry == become_worker)
        at_entry(call);
    /* The attach has left CUPTI to a profile that is ending. */
    if (at_entry == exit_profiler_context && !python_is_instance_of(call.argument, "record_function"))
        at_entry(call);
    writer_open_frame(writer, opened, false);
}

bool probe_records_nvtx(unsigned probe)
{
    enum probe_kind kind = probe_table[probe].kind;
    return (kind == PROBE_NVTX_PUSH || kind == PROBE_NVTX_POP || kind == PROBE_NVTX_MARK) && stands_in_for_nvtx();
}

void probe_exit(struct writer *writer, unsigned probe, py_object *result)
{
    writer->in_hook = true;
    struct section section;
    section_begin(&section);
    ACTIONS[probe_table[probe].kind].at_exit(writer, result);
    section_end(&section);
    writer->in_hook = false;
}
