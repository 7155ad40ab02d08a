/* Only the C function behind the method is exchanged. The job sees the same objects as without us. */
#include "preload/sources/python/work_wait.h"

#include <errno.h>

#include "preload/recorder/slots.h"
#include "preload/sources/python/frames.h"
#include "preload/sources/python/section.h"
#include "proto/fields.h"

/* pybind11 has used both conventions. */
enum {
    TAKES_TUPLE = 0x01 | 0x02,
    TAKES_VECTOR = 0x80 | 0x02
};

typedef py_object *tuple_function(py_object *self, py_object *args, py_object *keywords);

static void (*real_wait)(void);

static uint32_t wait_name(void)
{
    static uint32_t id, generation;
    struct section section;
    section_begin(&section);
    uint32_t current = names_generation;
    if (generation != current) {
        Pb__Name name = PB__NAME__INIT;
        PB_SET_TEXT(&name, text, "Work.wait");
        PB_SET_TEXT(&name, file, "<built-in>");
        PB_SET(&name, origin, PB__ORIGIN__ORIGIN_TORCH);
        PB_SET(&name, role, ROLE_AWAIT);
        id = names_add(&name);
    }
    generation = current;
    uint32_t found = id;
    section_end(&section);
    return found;
}

static void begin_wait(const py_object *work)
{
    int saved_errno = errno;
    struct writer *writer = recorder_writer();
    const struct open_frame *top = writer && !writer->in_hook ? frames_top(writer) : NULL;
    /* A blocking collective ends with this call, and already has a frame. */
    if (top && writer->depth < LIMIT_STACK_DEPTH && !probe_is_of_collective(top->flags & FRAME_PROBE_MASK)) {
        writer_enter(writer, (struct open_frame){NULL, wait_name(), (uint16_t)slots.calling_line(writer), 0});
        writer_note(writer, NOTE_HANDLE, &(uint64_t){(uintptr_t)work}, 1, NULL, 0);
    }
    errno = saved_errno;
}

static py_object *end_wait(py_object *result)
{
    int saved_errno = errno;
    /* The recording may have ended or begun meanwhile. */
    struct writer *writer = recorder_writer();
    const struct open_frame *top = writer && !writer->in_hook ? frames_top(writer) : NULL;
    if (top && !top->identity && top->name == wait_name()) {
        if (!result)
            writer_note(writer, NOTE_UNWIND, NULL, 0, NULL, 0);
        writer_exit(writer);
    }
    errno = saved_errno;
    return result;
}

static py_object *wait_with_tuple(py_object *self, py_object *args, py_object *keywords)
{
    begin_wait(py.PyTuple_Size(args) > 0 ? py.PyTuple_GetItem(args, 0) : NULL);
    return end_wait(((tuple_function *)real_wait)(self, args, keywords));
}

static py_object *wait_with_vector(py_object *self, py_object *const *args, size_t count, py_object *keywords)
{
    begin_wait(count ? args[0] : NULL);
    return end_wait(((py_vectorcall *)real_wait)(self, args, count, keywords));
}

static void exchange(struct py_method *method)
{
    void (*stand_in)(void) = method->flags == TAKES_TUPLE    ? (void (*)(void))wait_with_tuple
                             : method->flags == TAKES_VECTOR ? (void (*)(void))wait_with_vector
                                                             : NULL;
    if (!stand_in)
        return;
    real_wait = (void (*)(void))method->function;
    atomic_thread_fence(memory_order_release);
    memcpy(&method->function, &stand_in, sizeof stand_in);
}

void work_wait_hook_install(void)
{
    static bool has_tried;
    py_object *module = has_tried ? NULL : python_loaded_module("torch._C._distributed_c10d");
    /* Another thread may have come by meanwhile. */
    if (!module || has_tried)
        return;
    has_tried = true;
    py_object *class = python_attribute(module, "Work"), *key = py.PyUnicode_InternFromString("wait");
    bool is_class = class && strcmp(object_type_name(class), "pybind11_type") == 0;
    py_object *method = is_class && key ? py._PyType_Lookup(class, key) : NULL;
    /* pybind11 allocates a definition for each method, so this one is writable, and is no other's. */
    bool is_pybinds = method && strcmp(object_type_name(method), "instancemethod") == 0;
    py_object *function = is_pybinds ? python_attribute(method, "__func__") : NULL;
    if (function && strcmp(object_type_name(function), "builtin_function_or_method") == 0)
        exchange(pointer_at(function, layout.builtin_method));
    py.Py_DecRef(function);
    py.Py_DecRef(key);
    py.Py_DecRef(class);
}
