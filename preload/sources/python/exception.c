/* The exception that ends a job. It is taken as it leaves the outermost user frame, and not only the outermost frame
 * of all, because launchers such as mp.spawn catch it further out and exit with a bare code. */
#include <stdio.h>

#include "preload/recorder/identity.h"
#include "preload/sources/python/frames.h"
#include "preload/sources/python/hooks.h"
#include "preload/sources/python/section.h"

enum {
    DESCRIPTION_BYTES = 600
};

static bool is_ending_thread(const struct writer *writer)
{
    return writer->depth - 2 < LIMIT_STACK_DEPTH &&
           probe_runs_thread(writer->frames[writer->depth - 2].flags & FRAME_PROBE_MASK);
}

bool exception_is_escaping(struct writer *writer)
{
    const struct open_frame *top = frames_top(writer);
    if (writer->depth == 1 || is_ending_thread(writer))
        return true;
    if (!top || !(top->flags & FRAME_IS_USER_CODE))
        return false;
    /* A fork child has its parent's frames below its own, and never returns to them. */
    uint16_t inherited = identity.parent ? FRAME_BEGAN_UNSEEN : 0;
    for (uint32_t depth = 0; depth + 1 < writer->depth; depth++)
        if ((writer->frames[depth].flags & (FRAME_IS_USER_CODE | inherited)) == FRAME_IS_USER_CODE)
            return false;
    return true;
}

/* The name and line of the innermost user frame in a traceback, or else of its innermost frame. The frame and
 * its code are not read as attributes, which would call the job's audit hooks. */
static void find_origin(struct writer *writer, py_object *traceback, uint64_t origin[2])
{
    bool found_user_code = false;
    for (int depth = 0; traceback && traceback != py.none && depth < LIMIT_STACK_DEPTH; depth++) {
        py_object *frame = pointer_at(traceback, layout.traceback_frame),
                  *code = frame ? py.PyFrame_GetCode(frame) : NULL;
        if (code) {
            struct open_frame known = code_frame(writer, code);
            long long line = python_take_integer(python_attribute(traceback, "tb_lineno"));
            if (known.name && ((known.flags & FRAME_IS_USER_CODE) || !found_user_code)) {
                found_user_code = known.flags & FRAME_IS_USER_CODE;
                origin[0] = known.name;
                origin[1] = line > 0 ? (uint64_t)line : 0;
            }
        }
        py.Py_DecRef(code);
        traceback = section_field(traceback, layout.traceback_next);
    }
}

/* The first argument that is text. str() could run the job's own code. */
static py_object *message_among(py_object *arguments)
{
    if (!arguments || !object_has_type_flag(arguments, TYPE_IS_TUPLE))
        return arguments;
    for (ssize_t i = 0; i < py.PyTuple_Size(arguments); i++)
        if (object_has_type_flag(py.PyTuple_GetItem(arguments, i), TYPE_IS_UNICODE))
            return py.PyTuple_GetItem(arguments, i);
    return NULL;
}

static bool is_failing_exit_code(py_object *arguments)
{
    py_object *code = arguments;
    if (arguments && object_has_type_flag(arguments, TYPE_IS_TUPLE))
        code = py.PyTuple_Size(arguments) ? py.PyTuple_GetItem(arguments, 0) : NULL;
    py.Py_IncRef(code);
    return python_take_integer(code) != 0 && code && code != py.none;
}

static void describe(struct writer *writer, py_object *type, py_object *value, py_object *traceback)
{
    bool is_instance = value && object_has_type_flag(value, TYPE_IS_EXCEPTION);
    const char *type_name = is_instance ? object_type_name(value) : type ? pointer_at(type, layout.type_name) : NULL;
    static const char *const ordinary[] = {"StopIteration", "StopAsyncIteration", "GeneratorExit"};
    for (size_t i = 0; type_name && i < sizeof ordinary / sizeof *ordinary; i++)
        if (strcmp(type_name, ordinary[i]) == 0)
            return;
    py_object *arguments = is_instance ? section_field(value, layout.exception_arguments) : value;
    bool is_exit = type_name && strcmp(type_name, "SystemExit") == 0;
    if (!type_name || (is_exit && !is_failing_exit_code(arguments)))
        return;

    py_object *own_traceback = is_instance && !traceback ? py.PyException_GetTraceback(value) : NULL;
    uint64_t origin[4] = {[2] = is_exit                    ? EXCEPTION_ASKS_TO_FAIL
                                : is_ending_thread(writer) ? EXCEPTION_ENDS_THREAD
                                                           : EXCEPTION_ESCAPES,
                          [3] = !exception_is_escaping(writer)};
    find_origin(writer, traceback ? traceback : own_traceback, origin);

    struct python_text message = python_text_of(message_among(arguments));
    char description[DESCRIPTION_BYTES];
    snprintf(description, sizeof description, "%s%s%s", type_name, message.length ? ": " : "", message.bytes);
    writer_note(writer, NOTE_EXCEPTION, origin, 4, description, strlen(description));

    python_text_release(message);
    py.Py_DecRef(own_traceback);
}

void exception_record(struct writer *writer, py_object *type, py_object *value, py_object *traceback)
{
    writer->in_hook = true;
    struct section section;
    section_begin(&section);
    describe(writer, type, value, traceback);
    section_end(&section);
    writer->in_hook = false;
}
