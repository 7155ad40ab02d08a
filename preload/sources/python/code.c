#include "preload/sources/python/code.h"

#include <stdio.h>

#include "preload/guest/user_rules.h"
#include "preload/recorder/identity.h"
#include "preload/recorder/slots.h"
#include "preload/sources/python/cells.h"
#include "preload/sources/python/checkouts.h"
#include "preload/sources/python/for_loops.h"
#include "preload/sources/python/gil_state.h"
#include "preload/sources/python/layout.h"
#include "preload/sources/python/probe_table.h"
#include "preload/sources/python/section.h"
#include "preload/sources/python/shedding.h"
#include "preload/sources/python/versions.h"
#include "proto/fields.h"
#include "proto/os/affix.h"
#include "proto/os/hash.h"
#include "proto/rules/generated_code.h"
#include "proto/supported_pythons.h"

enum {
    KNOWN_NAME_SLOTS = 1 << 15
};

ssize_t code_extra_index = -1;

/* Names by a hash of their content. Programs compile the same source again and again, with eval() or namedtuple, and
 * each copy would otherwise take more of the table. */
static struct known_name {
    uint64_t hash;
    uint32_t id;
    uint32_t generation;
} known_names[KNOWN_NAME_SLOTS];
static uint32_t known_count, known_generation;

/* The slot that has this hash, or else a free one with id 0. */
static struct known_name *known_name_slot(uint64_t hash)
{
    if (known_count > KNOWN_NAME_SLOTS * 3 / 4) {
        memset(known_names, 0, sizeof known_names);
        known_count = 0;
    }
    if (known_generation != names_generation)
        known_count = 0;
    known_generation = names_generation;
    for (size_t i = hash;; i++) {
        struct known_name *slot = &known_names[i % KNOWN_NAME_SLOTS];
        if (slot->generation != names_generation) {
            *slot = (struct known_name){hash, 0, names_generation};
            known_count++;
        }
        if (slot->hash == hash)
            return slot;
    }
}

static Pb__Origin origin_without_file(const char *label)
{
    if (text_starts_with(label, "<eval_with_key"))
        return PB__ORIGIN__ORIGIN_TORCH;
    /* "<string>" is also where dataclasses and namedtuples get their methods. */
    bool typed_by_user = text_starts_with(label, "<stdin") || text_starts_with(label, "<ipython-input") ||
                         text_starts_with(label, "<python-input") || text_starts_with(label, "<command-") ||
                         text_starts_with(label, "<timed ") ||
                         (text_starts_with(label, "<string>") && identity.runs_own_command);
    return typed_by_user ? PB__ORIGIN__ORIGIN_USER : PB__ORIGIN__ORIGIN_RUNTIME;
}

static bool is_in_library_folder(const char *file, const char *suffix)
{
    char library[32], library64[32];
    snprintf(library, sizeof library, "/lib/python3.%d%s/", layout.minor, suffix);
    snprintf(library64, sizeof library64, "/lib64/python3.%d%s/", layout.minor, suffix);
    return strstr(file, library) || strstr(file, library64);
}

/* Some distributions let a free-threaded build share the other's. */
static bool is_of_standard_library(const char *file)
{
    return is_in_library_folder(file, "") ||
           (layout.is_free_threaded && is_in_library_folder(file, FREE_THREADED_SUFFIX));
}

Pb__Origin code_origin(const char *file)
{
    if (file[0] == '<')
        return origin_without_file(file);
    const char *packages = strstr(file, "/site-packages/");
    packages = packages ? packages : strstr(file, "/dist-packages/");
    if (packages)
        return text_starts_with(packages + strlen("/site-packages/"), "torch/") ? PB__ORIGIN__ORIGIN_TORCH
                                                                                : PB__ORIGIN__ORIGIN_PACKAGE;
    if (is_generated_by_inductor(file))
        return PB__ORIGIN__ORIGIN_TORCH;
    return is_of_standard_library(file) ? PB__ORIGIN__ORIGIN_RUNTIME : checkouts_origin(file);
}

struct ruling code_ruling(const char *file, const char *function)
{
    return rules_match(user_rules(),
                       (struct rule_subject){.file = file,
                                             .text = function,
                                             .lacks_class = layout.code_qualified_name == layout.code_name});
}

struct code_facts {
    struct python_text file, function;
    Pb__Origin origin;
    struct ruling ruling;
    struct guessed_function guessed;
};

static struct code_facts facts_of(py_object *code)
{
    struct python_text file = python_text_of(pointer_at(code, layout.code_file)),
                       function = python_text_of(pointer_at(code, layout.code_qualified_name));
    Pb__Origin origin = code_origin(file.bytes);
    if (origin == PB__ORIGIN__ORIGIN_USER && checkouts_find(file.bytes))
        origin = checkouts_origin(file.bytes);
    struct guessed_function guessed = {function.bytes, file.bytes, origin,
                                       int_at(code, layout.code_flags) & CODE_IS_GENERATOR};
    return (struct code_facts){file, function, origin, code_ruling(file.bytes, function.bytes), guessed};
}

static void facts_release(const struct code_facts *facts)
{
    python_text_release(facts->file);
    python_text_release(facts->function);
}

/* Another thread may have named the same content while this one was in Python, so the table is asked at the last. */
static uint32_t add_once(uint64_t hash, const Pb__Name *name, const struct code_facts *facts)
{
    struct known_name *known = known_name_slot(hash);
    if (!known->id) {
        known->id = names_add(name);
        if (known->id && !name->has_module)
            trial_open(known->id, &facts->guessed);
    }
    return known->id;
}

static uint32_t add_users_name(py_object *code, uint64_t hash, Pb__Name name, const struct code_facts *facts)
{
    uint32_t loop_lines[2 * LIMIT_FOR_LOOPS];
    name.n_loop_lines = for_loops_of(code, loop_lines);
    name.loop_lines = loop_lines;
    char cell[40];
    long long number = cell_number_of(facts->file.bytes);
    if (number >= 0) {
        snprintf(cell, sizeof cell, CELL_PREFIX "%lld]", number);
        PB_SET_TEXT(&name, file, cell);
    }
    return add_once(hash, &name, facts);
}

static Pb__Name name_of(const py_object *code, const struct code_facts *facts)
{
    struct python_text file = facts->file, text = facts->function;
    Pb__Name name = PB__NAME__INIT;
    PB_SET(&name, text, pb_bytes(text.bytes, text.length));
    PB_SET(&name, file, pb_bytes(file.bytes, file.length));
    PB_SET(&name, line, (uint32_t)int_at(code, layout.code_first_line));
    PB_SET(&name, origin, facts->origin);
    PB_SET(&name, role, facts->ruling.role);
    name.has_is_generator = name.is_generator = facts->guessed.is_generator;
    return name;
}

static uint32_t add_name(py_object *code, const struct code_facts *facts)
{
    Pb__Name name = name_of(code, facts);
    /* The line table is part of the content, since lines are cached by name and offset. */
    const py_object *lines = pointer_at(code, layout.code_lines);
    uint64_t hash = hash_bytes(name.text.data, name.text.len, hash_bytes(name.file.data, name.file.len, name.line));
    hash = hash_bytes(bytes_data(lines), object_size(lines), hash);
    return facts->origin == PB__ORIGIN__ORIGIN_USER && !known_name_slot(hash)->id
               ? add_users_name(code, hash, name, facts)
               : add_once(hash, &name, facts);
}

/* CPython sizes a new array of slots for every tool that has asked for one, and at the code's end calls each tool's
 * free function, for an empty slot too. Cut back to our own slot, it gives later tools no call that they would not get
 * without us. CPython grows the array again when they store something.
 *
 * Of two threads that register the same code, the first wins. Returns what the code has now. */
static uintptr_t store_in_code(py_object *code, uintptr_t packed)
{
    struct py_critical_section lock;
    object_lock(&lock, code);
    uintptr_t earlier = code_packed(code);
    packed = earlier >> CODE_GENERATION_SHIFT == packed >> CODE_GENERATION_SHIFT ? earlier : packed;
    bool is_first = !pointer_at(code, layout.code_extra);
    /* CPython may store the word plainly, and another thread must not see it before the name and the probe. */
    __atomic_thread_fence(__ATOMIC_RELEASE);
    if (packed != earlier && py.set_code_extra(code, code_extra_index, (void *)packed) == 0 && is_first)
        __atomic_store_n((ssize_t *)pointer_at(code, layout.code_extra), code_extra_index + 1, __ATOMIC_RELAXED);
    object_unlock(&lock);
    return packed;
}

void code_change_flags(const py_object *code, uint16_t cleared, uint16_t set)
{
    uintptr_t *packed = (uintptr_t *)pointer_at(code, layout.code_extra) + 1 + code_extra_index;
    uintptr_t seen = __atomic_load_n(packed, __ATOMIC_RELAXED), changed;
    do
        changed = (seen & ~((uintptr_t)cleared << CODE_FLAGS_SHIFT)) | (uintptr_t)set << CODE_FLAGS_SHIFT;
    while (!__atomic_compare_exchange_n(packed, &seen, changed, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
}

uintptr_t code_register(struct writer *writer, py_object *code)
{
    struct saved_error saved = python_error_save();
    bool was_in_hook = writer->in_hook;
    writer->in_hook = true;
    struct section section;
    section_begin(&section);

    /* First, so that a ruling from just before an attach changed the rules is not kept as a new one. */
    uintptr_t generation = names_generation;
    struct code_facts facts = facts_of(code);
    Pb__Origin origin = facts.origin;
    uintptr_t flags = probe_for_code(code, &facts.ruling);
    /* Packages keep their lines too: in a job that has no user code, they stand in for it. */
    if (origin == PB__ORIGIN__ORIGIN_USER || origin == PB__ORIGIN__ORIGIN_PACKAGE)
        flags |= FRAME_KEEPS_LINES;
    if (origin == PB__ORIGIN__ORIGIN_USER)
        flags |= FRAME_IS_USER_CODE;
    if (origin == PB__ORIGIN__ORIGIN_TORCH)
        versions_learn();
    if (origin == PB__ORIGIN__ORIGIN_TORCH && slots.on_new_torch_code)
        slots.on_new_torch_code();
    gil_state_learn();
    flags |= shedding_flags_for(&facts.guessed, &facts.ruling);
    /* A fork child inherits code whose events have been turned off. */
    if ((flags & FRAME_IS_ON_TRIAL) && (code_flags(code) & FRAME_IS_SHED))
        flags ^= FRAME_IS_ON_TRIAL | FRAME_IS_SHED;
    if (flags & FRAME_IS_SHED)
        shedding_has_begun = true;
    uint32_t name = add_name(code, &facts);
    uintptr_t packed = store_in_code(code, generation << CODE_GENERATION_SHIFT | flags << CODE_FLAGS_SHIFT | name);
    facts_release(&facts);

    section_end(&section);
    writer->in_hook = was_in_hook;
    python_error_restore(saved);
    return packed;
}

uint32_t code_name_for_module(py_object *code, uint32_t plain_name, const char *module_class)
{
    uint64_t hash = hash_text(module_class, plain_name);
    uint32_t id = known_name_slot(hash)->id;
    if (!id) {
        struct code_facts facts = facts_of(code);
        Pb__Name name = name_of(code, &facts);
        PB_SET_TEXT(&name, module, module_class);
        id = add_once(hash, &name, &facts);
        facts_release(&facts);
    }
    return id ? id : plain_name;
}

uint32_t *code_known_name(const Pb__Name *name)
{
    uint64_t hash = hash_bytes(name->text.data, name->text.len, (uint64_t)name->kind << 32 | name->frame);
    hash = hash_bytes(name->module.data, name->module.len, hash_bytes(name->file.data, name->file.len, hash));
    return &known_name_slot(hash)->id;
}
