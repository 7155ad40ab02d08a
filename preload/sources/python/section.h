/* What stands in for the GIL in a free-threaded Python. Whatever in this folder "needs the GIL" runs in a *section*,
 * which gives it the two things that the GIL would:
 *
 * 1. No other thread is running in a section. The lock is one of CPython's critical sections, so like the GIL it is let
 *    go whenever its thread waits inside Python, and it can be no part of a deadlock with the job's locks or with a
 *    thread that stops the world. So a call into Python may let other threads in, and nothing else does.
 * 2. A borrowed reference stays good. Other threads go on running the job, so the functions of `py` that lend one keep
 *    the object until the section ends. Py_DecRef() waits until then too, and so lets nobody in.
 *
 * An ordinary call or return takes no section. With a GIL, all of this costs one test. */
#pragma once

#include "preload/sources/python/layout.h"

/* On the stack of a thread that is attached to Python. Sections nest. */
struct section {
    struct py_critical_section lock;
    bool is_locked;
    struct section *outer;
    py_object **kept;
    size_t count, capacity;
    py_object *first_kept[32];
};

/* Finds what a free-threaded build exports for this, and puts the keeping functions into `py`. */
bool section_api_load(void);

void section_lock(struct section *section);
void section_unlock(struct section *section);

/* Both leave errno and a pending exception alone. */
static inline void section_begin(struct section *section)
{
    if (__builtin_expect(layout.is_free_threaded, 0))
        section_lock(section);
}

/* What was kept may be freed here, and run its finaliser. */
static inline void section_end(struct section *section)
{
    if (__builtin_expect(layout.is_free_threaded, 0))
        section_unlock(section);
}

/* These two are in a section, and lend a reference or give NULL. The first is for a field that the job can assign. */
py_object *section_field(py_object *object, int offset);
py_object *section_referent(py_object *weak_reference);

/* CPython's own lock of one object. Waiting for it lets other threads into a section. */
void object_lock(struct py_critical_section *lock, py_object *object);
void object_unlock(struct py_critical_section *lock);
