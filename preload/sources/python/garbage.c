/* A garbage collection is a frame of its own, under the line that set it off. */
#include <errno.h>
#include <unistd.h>

#include "preload/recorder/threads.h"
#include "preload/sources/python/frames.h"
#include "preload/sources/python/hooks.h"

enum {
    DAEMONS_LEAVE_WITHIN_MS = 50
};

static uint32_t collection_name(void)
{
    static uint32_t name, generation;
    if (generation != names_generation)
        name = names_add_text(PB__NAME_KIND__NAME_GC, "garbage collection");
    generation = names_generation;
    return name;
}

/* In 3.10, a daemon thread that waits for the GIL at shutdown wakes within 5 ms, and touches the interpreter on its way
 * out. Without us the process is usually gone by then. Our wait for the collector comes after the interpreter has been
 * freed, and would turn that into a crash. So such threads get their time at the collection that shutdown begins with.
 */
static void let_daemon_threads_leave(void)
{
    static bool has_waited;
    if (!layout.wakes_daemons_at_shutdown || has_waited || !py.is_finalizing() || threads_live_count() < 2)
        return;
    has_waited = true;
    int saved_errno = errno;
    for (int waited_ms = 0; waited_ms < DAEMONS_LEAVE_WITHIN_MS && threads_live_count() > 1; waited_ms++)
        usleep(1000);
    errno = saved_errno;
}

static py_object *on_collection(py_object *self, py_object *const *args, size_t count, py_object *keywords)
{
    (void)self, (void)keywords;
    evaluator_hook_return();
    let_daemon_threads_leave();
    struct writer *writer = recorder_writer();
    if (!writer || writer->in_hook || python_argument_count(count) < 1)
        return python_none();

    struct python_text phase = python_text_of(args[0]);
    const struct open_frame *top = frames_top(writer);
    if (strcmp(phase.bytes, "start") == 0) {
        writer_enter(writer, (struct open_frame){NULL, collection_name(), (uint16_t)python_calling_line(writer), 0});
        recorder_report_counter(COUNTER_GC_COLLECTIONS, 1);
    } else if (top ? !top->identity && top->name == collection_name() : writer->depth > 0) {
        writer_exit(writer);
    }
    python_text_release(phase);
    return python_none();
}

static py_object *gc_module(void)
{
    static py_object *gc;
    if (gc)
        return gc;
    py_object *modules = python_loaded_modules();
    if (!modules)
        return NULL;
    bool was_imported = py.PyDict_GetItemString(modules, "gc") != NULL;
    gc = py.PyImport_ImportModule("gc");
    /* What it holds belongs to the interpreter, so sys.modules can be left as it was. */
    if (gc && !was_imported)
        py.PyDict_DelItemString(modules, "gc");
    py.PyErr_Clear();
    return gc;
}

static py_object *installed_callback;

void garbage_hook_install(void)
{
    py_object *callbacks = installed_callback ? NULL : python_attribute(gc_module(), "callbacks");
    if (callbacks && (installed_callback = python_callback_new(on_collection)))
        py.PyList_Append(callbacks, installed_callback);
    python_succeeded(callbacks);
}

void garbage_hook_remove(void)
{
    py_object *callbacks = installed_callback ? python_attribute(gc_module(), "callbacks") : NULL;
    if (callbacks)
        python_succeeded(py.PyObject_CallMethod(callbacks, "remove", "(O)", installed_callback));
    py.Py_DecRef(callbacks);
    py.Py_DecRef(installed_callback);
    installed_callback = NULL;
}

bool garbage_set_enabled(bool is_enabled)
{
    py_object *gc = gc_module(), *was_enabled = gc ? py.PyObject_CallMethod(gc, "isenabled", NULL) : NULL;
    bool result = was_enabled && py.PyObject_IsTrue(was_enabled);
    if (python_succeeded(was_enabled))
        python_succeeded(py.PyObject_CallMethod(gc, is_enabled ? "enable" : "disable", NULL));
    return result;
}
