/* Where CPython keeps what its API does not give cheaply, or not without the GIL. In bytes, on 64-bit Linux. What
 * differs between versions is a row in layouts.inc. The program that prints the rows holds the rest to the headers. */
#pragma once

#include <stdint.h>
#include <string.h>

#include "preload/sources/python/api.h"

enum {
    THREAD_NEXT = 8,

    TYPE_IS_ON_HEAP = 1 << 9,
    TYPE_IS_LONG = 1 << 24,
    TYPE_IS_LIST = 1 << 25,
    TYPE_IS_TUPLE = 1 << 26,
    TYPE_IS_UNICODE = 1 << 28,
    TYPE_IS_DICT = 1 << 29,
    TYPE_IS_EXCEPTION = 1 << 30,
    CODE_IS_GENERATOR = 0x20,
    CODE_IS_RESUMABLE = 0x20 | 0x80 | 0x200, /* a generator, a coroutine or both */
    OWNED_BY_THREAD = 0,
    OWNED_BY_GENERATOR = 1,
    OWNED_BY_INTERPRETER = 3, /* and upwards: a shim, with no code of the job's */

    /* Room for a copy, in any version. */
    MAX_FRAME_BYTES = 128,
    MAX_CODE_BYTES = 256,
    MAX_STRING_HEADER_BYTES = 64,
};

enum line_table_format {
    LINE_TABLE_STEPS,
    LINE_TABLE_RANGES,
    LINE_TABLE_LOCATIONS
};

struct python_layout {
    int minor;
    bool is_free_threaded;             /* see section.h */
    bool has_interpreter_frames;       /* a frame is no object, and a closure's arguments stay among its locals */
    bool has_monitoring;               /* or else the hook is a frame evaluator */
    bool evaluates_new_generators;     /* a generator's frame is evaluated once just to create the generator */
    bool wakes_daemons_at_shutdown;    /* see garbage.c */
    bool warns_of_threads_at_fork;     /* see fork.c */
    bool drops_events_when_tools_meet; /* see monitoring.c */

    int object_type, object_size;
    int thread_handle, thread_frame;
    int cframe_frame; /* -1 where the thread points straight at its frame */
    int frame_code, frame_previous, frame_instruction, frame_locals;
    int frame_size; /* as far as the functions below read it */
    int code_size, code_flags, code_first_line, code_file, code_name, code_qualified_name, code_lines, code_extra;
    enum line_table_format line_table;
    int for_iter, extended_arg; /* opcodes */
    int jump_bytes;             /* the unit of a jump's argument */

    /* With interpreter frames, whose instruction is an address. */
    int frame_owner, code_bytecode, code_first_traceable;
    /* Without them it is a count, in these units. */
    int instruction_bytes;
    /* Without a GIL, each thread runs its own copy of the bytecode. Number 0 is the one inside the code object. */
    int frame_copy_number, code_copies, copies_first;

    int bytes_data, cell_content, builtin_method, weakref_object, property_getter;
    int exception_arguments, traceback_next, traceback_frame;
    int type_name, type_basic_size, type_vectorcall_offset, type_flags, type_base, type_descriptor_get;
    int unicode_length, unicode_state, ascii_data, unicode_data;
    int unicode_width_shift, unicode_is_compact, unicode_is_ascii; /* in its state */
};

extern struct python_layout layout;

/* Returns false if there is no row for that version of Python 3. */
bool layout_choose(int minor, bool is_free_threaded);
bool layout_matches(const py_object *code_type);

/* The line of the instruction at a byte offset, from the bytes of a code object's line table. 0 if it has none. */
uint32_t line_table_lookup(const uint8_t *table, size_t length, int first_line, long offset);
/* The highest line of those from one offset to another, with both. */
uint32_t line_table_highest(const uint8_t *table, size_t length, int first_line, long from, long to);

static inline void *pointer_at(const void *base, int offset)
{
    void *pointer;
    memcpy(&pointer, (const char *)base + offset, sizeof pointer);
    return pointer;
}

static inline int int_at(const void *base, int offset)
{
    int value;
    memcpy(&value, (const char *)base + offset, sizeof value);
    return value;
}

/* From 3.14 a frame's references carry tags in their low bits. */
static inline py_object *reference_at(const void *base, int offset)
{
    return (py_object *)((uintptr_t)pointer_at(base, offset) & ~(uintptr_t)3);
}

static inline py_object *object_type(const py_object *object)
{
    return pointer_at(object, layout.object_type);
}

static inline const char *object_type_name(const py_object *object)
{
    return pointer_at(object_type(object), layout.type_name);
}

static inline bool object_has_type_flag(const py_object *object, int flag)
{
    return int_at(object_type(object), layout.type_flags) & flag;
}

static inline size_t object_size(const py_object *object)
{
    return (size_t)pointer_at(object, layout.object_size);
}

static inline const uint8_t *bytes_data(const py_object *bytes)
{
    return (const uint8_t *)bytes + layout.bytes_data;
}

/* Of a weak reference's object, or NULL once that has gone. It may be going: to look into it, see section.h. */
static inline py_object *weak_address(const py_object *reference)
{
    py_object *object =
        __atomic_load_n((py_object *const *)((const char *)reference + layout.weakref_object), __ATOMIC_RELAXED);
    return object == py.none ? NULL : object;
}

static inline py_frame *thread_frame(const py_thread *thread)
{
    void *frame = pointer_at(thread, layout.thread_frame);
    return layout.cframe_frame < 0 || !frame ? frame : pointer_at(frame, layout.cframe_frame);
}

/* The functions below read only the frame itself, so they also work on a copy of it. */
static inline py_object *frame_code(const py_frame *frame)
{
    return reference_at(frame, layout.frame_code);
}

static inline py_frame *frame_previous(const py_frame *frame)
{
    return pointer_at(frame, layout.frame_previous);
}

static inline int frame_owner(const py_frame *frame)
{
    return layout.has_interpreter_frames ? ((const char *)frame)[layout.frame_owner] : OWNED_BY_THREAD;
}

static inline int frame_copy_number(const py_frame *frame)
{
    return layout.is_free_threaded ? int_at(frame, layout.frame_copy_number) : 0;
}

/* The byte offset of the instruction that the frame is at. Negative before the first. `copy` is where its copy of the
 * bytecode begins, or NULL for number 0. */
static inline long frame_offset_in(const py_frame *frame, const void *copy)
{
    if (!layout.has_interpreter_frames)
        return (long)int_at(frame, layout.frame_instruction) * layout.instruction_bytes;
    uintptr_t start = copy ? (uintptr_t)copy : (uintptr_t)frame_code(frame) + (uintptr_t)layout.code_bytecode;
    return (long)((uintptr_t)pointer_at(frame, layout.frame_instruction) - start);
}

/* Whether the frame, at this offset, has begun to run its function. `code` is its code object, or a copy. This also
 * rules out the interpreter's trampolines, whose code objects are read-only. */
static inline bool frame_has_begun(const py_frame *frame, const py_object *code, long offset)
{
    return !layout.has_interpreter_frames || frame_owner(frame) == OWNED_BY_GENERATOR ||
           offset >= 2L * int_at(code, layout.code_first_traceable);
}

/* From here on the frame must be the real one. */
long frame_offset_in_copy(const py_frame *frame);

static inline long frame_offset(const py_frame *frame)
{
    return __builtin_expect(layout.is_free_threaded, 0) ? frame_offset_in_copy(frame) : frame_offset_in(frame, NULL);
}

/* The first frame, from this one outwards, that Python itself would show. */
static inline py_frame *frame_visible(py_frame *frame)
{
    while (frame && (frame_owner(frame) >= OWNED_BY_INTERPRETER ||
                     !frame_has_begun(frame, frame_code(frame), frame_offset(frame))))
        frame = frame_previous(frame);
    return frame;
}
