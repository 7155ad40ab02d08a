#include "preload/sources/python/process_group.h"

#include <stdlib.h>

#include "preload/recorder/identity.h"
#include "preload/sources/python/environment.h"
#include "preload/sources/python/layout.h"
#include "preload/sources/python/tensors.h"
#include "proto/os/count_of.h"

/* A subclass written in Python could do anything in its methods. */
static bool is_plain_group(const py_object *group)
{
    static const char prefix[] = "torch._C._distributed_c10d.ProcessGroup";
    static const char public_prefix[] = "torch.distributed.distributed_c10d.ProcessGroup";
    const char *name = group ? object_type_name(group) : "";
    return strncmp(name, prefix, strlen(prefix)) == 0 || strncmp(name, public_prefix, strlen(public_prefix)) == 0;
}

/* Looked up each time: a reference of our own would keep a destroyed group's threads and sockets alive. */
static py_object *c10d_variable(const char *name)
{
    return python_attribute(python_loaded_module("torch.distributed.distributed_c10d"), name);
}

static py_object *default_group(void)
{
    py_object *world = c10d_variable("_world");
    py_object *group = python_attribute(world, "_default_pg");
    py.Py_DecRef(world);
    return group;
}

static long long ask(py_object *group, const char *method)
{
    return python_take_integer(py.PyObject_CallMethod(group, method, NULL));
}

void process_group_learn_rank(py_object *group)
{
    py_object *found = group ? NULL : default_group();
    group = group ? group : found;
    long long rank = is_plain_group(group) ? ask(group, "rank") : -1;
    long long size = rank >= 0 ? ask(group, "size") : -1;
    if (size > 0)
        identity_set_process_group((uint32_t)rank, (uint32_t)size);
    py.Py_DecRef(found);
}

static long long number_or_variable(long long number, const char *variable)
{
    const char *text = number < 0 && environment_is_still() ? getenv(variable) : NULL;
    return text ? strtoll(text, NULL, 10) : number;
}

void process_group_expect(long long rank, long long size)
{
    rank = number_or_variable(rank, "RANK");
    size = number_or_variable(size, "WORLD_SIZE");
    if (rank >= 0 && rank < size && size <= INT32_MAX)
        identity_set_process_group((uint32_t)rank, (uint32_t)size);
}

/* A sparse tensor answers questions about its storage with a C++ exception, which is slow. */
static bool has_plain_storage(py_object *tensor)
{
    return tensor_is_plain(tensor) && python_take_integer(python_attribute(tensor, "is_sparse")) == 0;
}

/* 0 if unknown. */
static uint64_t bytes_of(py_object *tensor)
{
    long long bytes = has_plain_storage(tensor) ? python_take_integer(python_attribute(tensor, "nbytes")) : 0;
    return bytes > 0 ? (uint64_t)bytes : 0;
}

static uint64_t size_of(py_object *group)
{
    long long size = ask(group, "size");
    return size > 0 ? (uint64_t)size : 0;
}

static void note_with_name(struct writer *writer, enum note_type type, const uint64_t *args, unsigned count,
                           py_object *group)
{
    py_object *name = python_attribute(group, "group_name");
    struct python_text text = python_text_of(name);
    writer_note(writer, type, args, count, text.bytes, text.length);
    python_text_release(text);
    py.Py_DecRef(name);
}

/* -1 if unknown. torch gives up the GIL for this call. */
static long long sequence_number_of(py_object *group)
{
    /* A backend that keeps no count answers with a C++ exception, which is slow. These are only compared. */
    static const py_object *without_count[8];
    static unsigned next;
    for (size_t i = 0; i < COUNT_OF(without_count); i++)
        if (without_count[i] == group)
            return -1;
    long long sequence = ask(group, "_get_sequence_number_for_group");
    if (sequence < 0)
        without_count[next++ % COUNT_OF(without_count)] = group;
    return sequence;
}

void process_group_describe(struct writer *writer, py_object *group, bool is_async, py_object *tensor)
{
    /* Another thread may destroy a group that is only borrowed from torch's tables. */
    py.Py_IncRef(group == py.none ? NULL : group);
    group = group == py.none ? default_group() : group;
    if (is_plain_group(group)) {
        const uint64_t args[] = {(uint64_t)(sequence_number_of(group) + 1), size_of(group), is_async, bytes_of(tensor)};
        note_with_name(writer, NOTE_COLLECTIVE, args, 4, group);
    }
    py.Py_DecRef(group);
}

/* torch's tables by group are walked, since hashing a key could run Python code. */
static bool next_entry(py_object *table, ssize_t *place, py_object **key, py_object **value)
{
    return table && object_has_type_flag(table, TYPE_IS_DICT) && py.PyDict_Next(table, place, key, value);
}

static bool is_number(py_object *object, long long number)
{
    return object_has_type_flag(object, TYPE_IS_LONG) && py.PyLong_AsLongLong(object) == number;
}

/* -1 if unknown. */
static long long global_rank(py_object *group, long long group_rank)
{
    py_object *all = c10d_variable("_pg_group_ranks"), *members = NULL, *key, *value;
    for (ssize_t place = 0; !members && next_entry(all, &place, &key, &value);)
        members = key == group ? value : NULL;
    long long rank = -1;
    for (ssize_t place = 0; rank < 0 && next_entry(members, &place, &key, &value);)
        rank = is_number(value, group_rank) && object_has_type_flag(key, TYPE_IS_LONG) ? py.PyLong_AsLongLong(key) : -1;
    py.Py_DecRef(all);
    return rank;
}

void process_group_describe_transfer(struct writer *writer, py_object *group, long long peer, long long peer_in_group,
                                     py_object *tensor)
{
    py_object *world = default_group();
    group = group == py.none ? world : group;
    if (is_plain_group(group)) {
        if (peer < 0 && peer_in_group >= 0)
            peer = group == world ? peer_in_group : global_rank(group, peer_in_group);
        bool is_on_gpu = tensor_is_plain(tensor) && python_take_integer(python_attribute(tensor, "is_cuda")) > 0;
        const uint64_t args[] = {0,        size_of(group), false, bytes_of(tensor), peer >= 0 ? (uint64_t)peer + 1 : 0,
                                 is_on_gpu};
        note_with_name(writer, NOTE_COLLECTIVE, args, 6, group);
    }
    py.Py_DecRef(world);
}

static py_object *group_named(py_object *name)
{
    struct python_text wanted = python_text_of(name);
    py_object *names = c10d_variable("_pg_names"), *group = NULL, *key, *value;
    for (ssize_t place = 0; wanted.length && !group && next_entry(names, &place, &key, &value);) {
        struct python_text text = python_text_of(value);
        group = strcmp(text.bytes, wanted.bytes) == 0 ? key : NULL;
        python_text_release(text);
    }
    py.Py_DecRef(names);
    python_text_release(wanted);
    return group;
}

/* Borrowed. NULL if there is none. */
static py_object *item_of(py_object *sequence, long long index)
{
    if (sequence && index >= 0 && object_has_type_flag(sequence, TYPE_IS_TUPLE))
        return index < py.PyTuple_Size(sequence) ? py.PyTuple_GetItem(sequence, index) : NULL;
    if (sequence && index >= 0 && object_has_type_flag(sequence, TYPE_IS_LIST))
        return index < py.PyList_Size(sequence) ? py.PyList_GetItem(sequence, index) : NULL;
    return NULL;
}

py_object *process_group_meant_by(py_object *argument)
{
    if (!argument || is_plain_group(argument))
        return argument;
    if (object_has_type_flag(argument, TYPE_IS_UNICODE))
        return group_named(argument);
    py_object *dimension = item_of(argument, 1), *mesh = dimension ? item_of(argument, 0) : argument;
    py.Py_IncRef(dimension);
    long long index = dimension ? python_take_integer(dimension) : 0;
    /* Up to torch 2.7 the name is the last of three facts. */
    py_object *names = python_attribute(mesh, "_dim_group_names"),
              *facts = names ? NULL : python_attribute(mesh, "_dim_group_infos");
    py_object *group = group_named(names ? item_of(names, index) : item_of(item_of(facts, index), 2));
    py.Py_DecRef(names);
    py.Py_DecRef(facts);
    return group;
}

uint64_t process_group_handle(py_object *object)
{
    const char *type = object ? object_type_name(object) : "", *dot = strrchr(type, '.');
    if (dot && strcmp(dot, ".Work") == 0)
        return (uintptr_t)object;
    /* It may be waited for through any of its views. */
    py_object *inner = strcmp(type, "AsyncCollectiveTensor") == 0 ? python_attribute(object, "elem") : NULL,
              *tensor = inner ? inner : object;
    long long storage = has_plain_storage(tensor)
                            ? python_take_integer(py.PyObject_CallMethod(python_loaded_module("torch._C"),
                                                                         "_storage_address", "(O)", tensor))
                            : 0;
    py.Py_DecRef(inner);
    return storage > 0 ? (uint64_t)storage : 0;
}

bool ddp_will_reduce(py_object *ddp)
{
    py_object *core = python_loaded_module("torch._C");
    return python_take_integer(python_attribute(ddp, "require_backward_grad_sync")) != 0 &&
           !(core && ask(core, "is_grad_enabled") == 0);
}

void process_group_describe_ddp(struct writer *writer, py_object *ddp, bool will_reduce)
{
    py_object *group = python_attribute(ddp, "process_group");
    bool is_plain = is_plain_group(group);
    note_with_name(writer, NOTE_DDP, (uint64_t[]){will_reduce, is_plain ? size_of(group) : 0}, 2,
                   is_plain ? group : NULL);
    py.Py_DecRef(group);
}
