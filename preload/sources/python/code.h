/* What we know about each code object, kept in the object itself: addresses are reused too quickly to be keys. Without
 * a GIL, any thread that is attached to Python may read that word and change its flags, and the rest needs a section.
 */
#pragma once

#include "preload/recorder/recorder.h"
#include "preload/sources/python/layout.h"
#include "proto/rules/table.h"

/* The flags of an open_frame. */
enum {
    FRAME_PROBE_MASK = 0xff,    /* the probe that looks at the frame's arguments, or 0 */
    FRAME_IS_ON_TRIAL = 1 << 8, /* see shedding.h */
    FRAME_IS_SHED = 1 << 9,     /* it is open only around a recorded call that it makes */
    FRAME_IS_FOLDED =
        1 << 10, /* an import or a compilation, or a part of one. What is on trial goes unrecorded there */
    FRAME_IS_TRAMPOLINE = FRAME_IS_SHED | FRAME_IS_FOLDED, /* never open at all */
    FRAME_STAYS_IF_USER_CALLS = 1 << 11,
    FRAME_BEGAN_UNSEEN = 1 << 12, /* up to 3.11 its exit may go unseen too */
    FRAME_PROBE_AT_EXIT = 1 << 13,
    FRAME_IS_USER_CODE = 1 << 14,
    FRAME_KEEPS_LINES = 1 << 15,
};

extern ssize_t code_extra_index;

/* The packed form: generation (24 bits), flags (16), name (24). */
enum {
    CODE_NAME_MASK = 0xffffff,
    CODE_FLAGS_SHIFT = 24,
    CODE_GENERATION_SHIFT = 40
};

/* Takes a section of its own. */
uintptr_t code_register(struct writer *writer, py_object *code);

/* 0 for code that has never been registered. */
static inline uintptr_t code_packed(const py_object *code)
{
    /* The count of slots, and then the slots. */
    const ssize_t *extra =
        __atomic_load_n((ssize_t *const *)((const char *)code + layout.code_extra), __ATOMIC_ACQUIRE);
    return extra && __atomic_load_n(extra, __ATOMIC_RELAXED) > code_extra_index
               ? (uintptr_t)__atomic_load_n(&extra[1 + code_extra_index], __ATOMIC_ACQUIRE)
               : 0;
}

/* As of its last registration, in whatever generation. */
static inline uint16_t code_flags(const py_object *code)
{
    return (uint16_t)(code_packed(code) >> CODE_FLAGS_SHIFT);
}

/* For code that has been registered. */
void code_change_flags(const py_object *code, uint16_t cleared, uint16_t set);

/* A frame of this code, with no calling line yet. */
static inline struct open_frame code_frame(struct writer *writer, py_object *code)
{
    uintptr_t packed = code_packed(code);
    if (__builtin_expect(packed >> CODE_GENERATION_SHIFT != names_generation, 0))
        packed = code_register(writer, code);
    return (struct open_frame){code, packed & CODE_NAME_MASK, 0, (uint16_t)(packed >> CODE_FLAGS_SHIFT)};
}

/* The name of a frame of `code`, whose own name is `plain_name`, that calls an nn.Module of this class. */
uint32_t code_name_for_module(py_object *code, uint32_t plain_name, const char *module_class);

/* Where the id of a name with these texts is kept, which is 0 if none is known. Good until another name is made. */
uint32_t *code_known_name(const Pb__Name *name);

/* Whose code a file holds, and what the rules say of a function in it. These two need no GIL. */
Pb__Origin code_origin(const char *file);
struct ruling code_ruling(const char *file, const char *function);
