#include "preload/sources/python/section.h"

#include <errno.h>
#include <stdlib.h>

#include "preload/guest/fork_reset.h"
#include "proto/os/count_of.h"

static struct {
    void (*lock_mutex)(struct py_critical_section *lock, py_mutex *mutex);
    void (*lock_object)(struct py_critical_section *lock, py_object *object);
    void (*unlock)(struct py_critical_section *lock);
    void (*release)(py_object *object);
    int (*next_entry)(py_object *dictionary, ssize_t *place, py_object **key, py_object **value);
    /* These give new references. */
    int (*dictionary_item)(py_object *dictionary, const char *key, py_object **value);
    py_object *(*list_item)(py_object *list, ssize_t index);
    py_object *(*type_attribute)(py_object *type, py_object *name);
    int (*sys_attribute)(const char *name, py_object **value);
    int (*referent)(py_object *weak_reference, py_object **object);
} cpython;

static py_mutex mutex;
static _Thread_local struct section *innermost __attribute__((tls_model("initial-exec")));

/* A thread that is woken is handed the mutex before it stops for the fork. */
RESET_IN_FORK_CHILD(free_mutex)
{
    if (!innermost)
        mutex = 0;
}

void section_lock(struct section *section)
{
    int saved_errno = errno;
    /* At shutdown the other threads have been stopped for good, and one of them may have been handed the mutex. */
    section->is_locked = !py.is_finalizing();
    if (section->is_locked)
        cpython.lock_mutex(&section->lock, &mutex);
    section->kept = section->first_kept;
    section->count = 0;
    section->capacity = COUNT_OF(section->first_kept);
    section->outer = innermost;
    innermost = section;
    errno = saved_errno;
}

void section_unlock(struct section *section)
{
    int saved_errno = errno;
    innermost = section->outer;
    if (section->is_locked)
        cpython.unlock(&section->lock);
    for (size_t i = 0; i < section->count; i++)
        cpython.release(section->kept[i]);
    if (section->kept != section->first_kept)
        free(section->kept);
    errno = saved_errno;
}

static bool make_room(struct section *section)
{
    if (section->count < section->capacity)
        return true;
    py_object **larger = malloc(2 * section->capacity * sizeof *larger);
    if (!larger)
        return false;
    memcpy(larger, section->kept, section->count * sizeof *larger);
    if (section->kept != section->first_kept)
        free(section->kept);
    section->kept = larger;
    section->capacity *= 2;
    return true;
}

/* Takes over a reference, and lends it. If memory has run out it is never given back. */
static py_object *keep(py_object *object)
{
    if (!innermost)
        cpython.release(object);
    else if (object && make_room(innermost))
        innermost->kept[innermost->count++] = object;
    return object;
}

static void release_later(py_object *object)
{
    keep(object);
}

void object_lock(struct py_critical_section *lock, py_object *object)
{
    if (layout.is_free_threaded)
        cpython.lock_object(lock, object);
}

void object_unlock(struct py_critical_section *lock)
{
    if (layout.is_free_threaded)
        cpython.unlock(lock);
}

py_object *section_field(py_object *object, int offset)
{
    if (!layout.is_free_threaded)
        return pointer_at(object, offset);
    struct py_critical_section lock;
    object_lock(&lock, object);
    py_object *value = pointer_at(object, offset);
    py.Py_IncRef(value);
    object_unlock(&lock);
    return keep(value);
}

py_object *section_referent(py_object *weak_reference)
{
    py_object *object = weak_reference ? weak_address(weak_reference) : NULL;
    if (!object || !layout.is_free_threaded)
        return object;
    return cpython.referent(weak_reference, &object) > 0 ? keep(object) : NULL;
}

static int lend_next_entry(py_object *dictionary, ssize_t *place, py_object **key, py_object **value)
{
    struct py_critical_section lock;
    object_lock(&lock, dictionary);
    int has_next = cpython.next_entry(dictionary, place, key, value);
    py_object *lent[] = {has_next && key ? *key : NULL, has_next && value ? *value : NULL};
    py.Py_IncRef(lent[0]);
    py.Py_IncRef(lent[1]);
    object_unlock(&lock);
    keep(lent[0]);
    keep(lent[1]);
    return has_next;
}

static py_object *lend_dictionary_item(py_object *dictionary, const char *key)
{
    py_object *value = NULL;
    if (cpython.dictionary_item(dictionary, key, &value) < 0)
        py.PyErr_Clear();
    return keep(value);
}

/* The list may have shrunk since its size was read. */
static py_object *lend_list_item(py_object *list, ssize_t index)
{
    py_object *item = cpython.list_item(list, index);
    if (!item)
        py.PyErr_Clear();
    return keep(item);
}

static py_object *lend_type_attribute(py_object *type, py_object *name)
{
    return keep(cpython.type_attribute(type, name));
}

static py_object *lend_sys_attribute(const char *name)
{
    py_object *value = NULL;
    if (cpython.sys_attribute(name, &value) < 0)
        py.PyErr_Clear();
    return keep(value);
}

bool section_api_load(void)
{
    cpython.release = py.Py_DecRef;
    cpython.next_entry = py.PyDict_Next;
    py.Py_DecRef = release_later;
    py.PyDict_Next = lend_next_entry;
    py.PyDict_GetItemString = lend_dictionary_item;
    py.PyList_GetItem = lend_list_item;
    py._PyType_Lookup = lend_type_attribute;
    py.PySys_GetObject = lend_sys_attribute;
    return python_find(&cpython.lock_mutex, "PyCriticalSection_BeginMutex") &&
           python_find(&cpython.lock_object, "PyCriticalSection_Begin") &&
           python_find(&cpython.unlock, "PyCriticalSection_End") &&
           python_find(&cpython.dictionary_item, "PyDict_GetItemStringRef") &&
           python_find(&cpython.list_item, "PyList_GetItemRef") &&
           python_find(&cpython.type_attribute, "_PyType_LookupRef") &&
           python_find(&cpython.referent, "PyWeakref_GetRef") &&
           (python_find(&cpython.sys_attribute, "PySys_GetOptionalAttrString") ||
            python_find(&cpython.sys_attribute, "_PySys_GetOptionalAttrString"));
}
