/* The frame hook of Python 3.12 and newer: a sys.monitoring tool. */
#include "preload/sources/python/frames.h"
#include "preload/sources/python/hooks.h"
#include "preload/sources/python/models.h"
#include "preload/sources/python/section.h"
#include "proto/fields.h"

/* Unassigned ids first, then those that CPython sets aside for kinds of tools, the likeliest to be wanted last. */
static const int TOOL_IDS[] = {4, 3, 5, 0, 1, 2};

enum {
    SPARE_ID = 5
};

static py_object *monitoring, *disable, *real_use_tool_id, *stand_in;
static int tool_id = -1;
static bool has_spare_id;

/* The callbacks for local events return `disable` for a shed function, and CPython then takes that one instruction's
 * event away from this tool alone. It and None are immortal, so no reference is counted.
 *
 * Without a GIL it is None too. CPython would stop the world each time, and so make the job wait for any thread that is
 * in a long C call; and a frame that another thread has open would lose its exit. */
static py_object *begin_hidden(struct writer *writer, struct open_frame entered)
{
    writer_count(&writer->unrecorded_calls);
    if (entered.flags & FRAME_IS_ON_TRIAL)
        trial_call_begins(entered.name, clock_tick(writer->uses_tsc));
    if (!(entered.flags & FRAME_PROBE_MASK))
        return entered.flags & FRAME_IS_SHED ? disable : py.none;
    const py_frame *frame = thread_frame(py.PyThreadState_Get());
    if (frame && frame_code(frame) == entered.identity)
        probe_hidden_call(writer, entered.flags & FRAME_PROBE_MASK, frame);
    return py.none;
}

static py_object *on_enter(py_object *code)
{
    struct writer *writer = recorder_writer();
    if (!writer || writer->in_hook)
        return py.none;
    struct open_frame entered = code_frame(writer, code);
    if (frames_hide(frames_top(writer), entered.flags))
        return begin_hidden(writer, entered);
    py_thread *thread = py.PyThreadState_Get();
    atomic_store_explicit(&writer->python_state, thread, memory_order_relaxed);
    py_frame *frame = thread_frame(thread);
    frames_enter(writer, entered, frame && frame_code(frame) == code ? frame : NULL,
                 frame ? frame_previous(frame) : NULL);
    return py.none;
}

/* Returns NULL unless the frame was hidden. */
static py_object *end_hidden(struct writer *writer, py_object *code)
{
    const struct open_frame *top = frames_top(writer);
    if (top && top->identity == code)
        return NULL;
    struct open_frame ended = code_frame(writer, code);
    if (!frames_hide(top, ended.flags))
        return NULL;
    if (ended.flags & FRAME_IS_SHED)
        return disable;
    trial_call_ends(writer, code, ended.name, clock_tick(writer->uses_tsc));
    return py.none;
}

static void end_frame(struct writer *writer, py_object *code, py_object *result)
{
    if (frames_exit(writer, code, result))
        return;
    py_frame *frame = thread_frame(py.PyThreadState_Get());
    frames_exit_slowly(writer, code, frame ? frame_previous(frame) : NULL);
}

/* Python code can get hold of a callback and call it with anything. Only the interpreter's own calls are trusted. */
static bool is_event(py_object *const *args, size_t count, size_t expected)
{
    return python_argument_count(count) >= expected && object_type(args[0]) == py.code_type;
}

static py_object *on_start(py_object *self, py_object *const *args, size_t count, py_object *keywords)
{
    (void)self, (void)keywords;
    return is_event(args, count, 2) ? on_enter(args[0]) : py.none;
}

/* This event and the next cannot be turned off for one function. */
static py_object *on_throw(py_object *self, py_object *const *args, size_t count, py_object *keywords)
{
    on_start(self, args, count, keywords);
    return py.none;
}

/* The third argument is what the frame raises, or below, what it returns or yields. */
static py_object *on_unwind(py_object *self, py_object *const *args, size_t count, py_object *keywords)
{
    (void)self, (void)keywords;
    struct writer *writer = is_event(args, count, 3) ? recorder_writer() : NULL;
    if (!writer || writer->in_hook || end_hidden(writer, args[0]))
        return py.none;
    if (exception_is_escaping(writer) || models_may_leave_loop(writer)) {
        struct saved_error saved = python_error_save();
        exception_record(writer, NULL, args[2], NULL);
        python_error_restore(saved);
    }
    frames_unwind(writer, args[0]);
    end_frame(writer, args[0], args[2]);
    return py.none;
}

static py_object *on_return(py_object *self, py_object *const *args, size_t count, py_object *keywords)
{
    (void)self, (void)keywords;
    struct writer *writer = is_event(args, count, 3) ? recorder_writer() : NULL;
    if (!writer || writer->in_hook)
        return py.none;
    py_object *answer = end_hidden(writer, args[0]);
    if (!answer)
        end_frame(writer, args[0], args[2]);
    return answer ? answer : py.none;
}

/* By name, because their numbers differ between versions. */
static const struct {
    const char *name;
    py_vectorcall *callback;
} EVENTS[] = {
    {"PY_START", on_start},   {"PY_RESUME", on_start}, {"PY_THROW", on_throw},
    {"PY_RETURN", on_return}, {"PY_YIELD", on_return}, {"PY_UNWIND", on_unwind},
};

static bool subscribe(int id, bool wanted)
{
    py_object *events = python_attribute(monitoring, "events");
    int all = 0;
    bool ok = true;
    for (size_t i = 0; i < COUNT_OF(EVENTS) && ok; i++) {
        int event = (int)python_take_integer(python_attribute(events, EVENTS[i].name));
        py_object *callback = wanted ? python_callback_new(EVENTS[i].callback) : python_none();
        ok = callback &&
             python_succeeded(py.PyObject_CallMethod(monitoring, "register_callback", "iiO", id, event, callback));
        py.Py_DecRef(callback);
        all |= wanted ? event : 0;
    }
    py.Py_DecRef(events);
    return ok && python_succeeded(py.PyObject_CallMethod(monitoring, "set_events", "ii", id, all));
}

static bool take_id(int id)
{
    return python_succeeded(py.PyObject_CallFunction(real_use_tool_id, "is", id, "libprof"));
}

static void release_id(int id)
{
    subscribe(id, false);
    python_succeeded(py.PyObject_CallMethod(monitoring, "free_tool_id", "i", id));
}

static py_object *on_spare_event(py_object *self, py_object *const *args, size_t count, py_object *keywords)
{
    (void)self, (void)args, (void)count, (void)keywords;
    return disable;
}

/* From 3.13, CPython forgets a function's instruction events at the moment that two tools first share any event in it.
 * Beside us, pdb would bring that about itself, and stop a line late. So a second id shares an event with ours from
 * the start, and turns it off wherever it comes. */
static void take_spare_id(void)
{
    has_spare_id = layout.drops_events_when_tools_meet && take_id(SPARE_ID);
    py_object *events = has_spare_id ? python_attribute(monitoring, "events") : NULL;
    py_object *callback = events ? python_callback_new(on_spare_event) : NULL;
    int event = callback ? (int)python_take_integer(python_attribute(events, "PY_RESUME")) : 0;
    if (callback &&
        python_succeeded(py.PyObject_CallMethod(monitoring, "register_callback", "iiO", SPARE_ID, event, callback)))
        python_succeeded(py.PyObject_CallMethod(monitoring, "set_events", "ii", SPARE_ID, event));
    py.Py_DecRef(callback);
    py.Py_DecRef(events);
}

static void release_spare_id_if_it_is(long long wanted)
{
    if (has_spare_id && wanted == SPARE_ID) {
        has_spare_id = false;
        release_id(SPARE_ID);
    }
}

static const char *take_free_id(int not_this)
{
    for (size_t i = 0; i < COUNT_OF(TOOL_IDS); i++) {
        int id = TOOL_IDS[i];
        release_spare_id_if_it_is(id);
        if (id != not_this && take_id(id)) {
            tool_id = id;
            return subscribe(id, true) ? NULL : "sys.monitoring refused our callbacks";
        }
    }
    return "other tools have taken every sys.monitoring id";
}

/* Stands in for sys.monitoring.use_tool_id(), which would raise in a job that asks for the id that we took first. */
static py_object *use_tool_id(py_object *self, py_object *args)
{
    (void)self;
    struct section section;
    section_begin(&section);
    py_object *first = py.PyTuple_Size(args) > 0 ? py.PyTuple_GetItem(args, 0) : NULL;
    py.Py_IncRef(first);
    long long wanted = python_take_integer(first);
    release_spare_id_if_it_is(wanted);
    if (wanted == tool_id && tool_id >= 0) {
        int vacated = tool_id;
        tool_id = -1;
        release_id(vacated);
        const char *problem = take_free_id(vacated);
        if (problem) {
            log_line("Python frames are no longer recorded: %s", problem);
            source_set_state(PB__SOURCE__SOURCE_PYTHON, PB__SOURCE_STATE__SOURCE_PARTIAL, problem);
        }
    }
    section_end(&section);
    return py.PyObject_CallObject(real_use_tool_id, args);
}

static void replace_use_tool_id(const py_object *expected, py_object *replacement)
{
    py_object *current = python_attribute(monitoring, "use_tool_id");
    if (current && current == expected)
        py.PyObject_SetAttrString(monitoring, "use_tool_id", replacement);
    py.Py_DecRef(current);
}

const char *monitoring_hook_install(void)
{
    static const struct py_method method = {"use_tool_id", use_tool_id, PY_METH_VARARGS, NULL};
    if (!monitoring) {
        monitoring = py.PySys_GetObject("monitoring");
        py.Py_IncRef(monitoring);
        real_use_tool_id = python_attribute(monitoring, "use_tool_id");
        disable = layout.is_free_threaded ? py.none : python_attribute(monitoring, "DISABLE");
        stand_in = py.PyCFunction_NewEx(&method, NULL, NULL);
    }
    if (!real_use_tool_id || !disable || !stand_in)
        return "this Python has no sys.monitoring";
    if (tool_id >= 0)
        return NULL;
    replace_use_tool_id(real_use_tool_id, stand_in);
    /* Under new rules or settings, what was shed may have to be recorded. There is no way to ask for one tool alone. */
    static uint32_t installed_in;
    if (shedding_has_begun && installed_in != names_generation)
        python_succeeded(py.PyObject_CallMethod(monitoring, "restart_events", NULL));
    installed_in = names_generation;
    take_spare_id();
    return take_free_id(-1);
}

void monitoring_hook_remove(void)
{
    if (tool_id >= 0)
        release_id(tool_id);
    tool_id = -1;
    release_spare_id_if_it_is(SPARE_ID);
    replace_use_tool_id(stand_in, real_use_tool_id);
}
