/* Built against one CPython's headers: prints its row for preload/sources/python/layouts.inc. Fails if they contradict
 * a number that layout.h takes to be the same in every version. */
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <opcode.h>
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe.h>
#elif PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif

#include "preload/sources/python/layout.h"

#define EXPECT(ours, theirs) expect(#ours, (long)(ours), (long)(theirs))
#define PRINT(field, value) print_field(#field, (long)(value))
#define PRINT_FEATURE(field, holds) ((holds) ? print_text(#field, "true") : (void)0)

enum {
    LINE_COLUMNS = 120
};

static bool has_failed;
static int column;

static void expect(const char *what, long ours, long theirs)
{
    if (ours != theirs)
        fprintf(stderr, "in Python 3.%d, %s is %ld, and should be %ld\n", PY_MINOR_VERSION, what, ours, theirs);
    has_failed |= ours != theirs;
}

static void start_line(void)
{
    column = printf("\n   ") - 1;
}

static void print_text(const char *field, const char *value)
{
    if (column + snprintf(NULL, 0, " .%s = %s,", field, value) > LINE_COLUMNS)
        start_line();
    column += printf(" .%s = %s,", field, value);
}

static void print_field(const char *field, long value)
{
    char text[32];
    snprintf(text, sizeof text, "%ld", value);
    print_text(field, text);
}

static void print_objects(void)
{
    start_line();
    PRINT(object_type, offsetof(PyObject, ob_type));
    PRINT(object_size, offsetof(PyVarObject, ob_size));
    PRINT(bytes_data, offsetof(PyBytesObject, ob_sval));
    PRINT(builtin_method, offsetof(PyCFunctionObject, m_ml));
    PRINT(cell_content, offsetof(PyCellObject, ob_ref));
    PRINT(weakref_object, offsetof(PyWeakReference, wr_object));
    PRINT(exception_arguments, offsetof(PyBaseExceptionObject, args));
    PRINT(traceback_next, offsetof(PyTracebackObject, tb_next));
    PRINT(traceback_frame, offsetof(PyTracebackObject, tb_frame));
    PRINT(property_getter, sizeof(PyObject)); /* the one that no header has */
    EXPECT(THREAD_NEXT, offsetof(PyThreadState, next));
    EXPECT(CODE_IS_GENERATOR, CO_GENERATOR);
    EXPECT(CODE_IS_RESUMABLE, CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR);
    EXPECT(PY_METH_VARARGS, METH_VARARGS);
    EXPECT(sizeof(struct py_method), sizeof(PyMethodDef));
}

static void print_strings(void)
{
    start_line();
    const int state = offsetof(PyASCIIObject, state);
    PRINT(unicode_length, offsetof(PyASCIIObject, length));
    PRINT(unicode_state, state);
    static const PyASCIIObject wide = {.state = {.kind = 1}}, compact = {.state = {.compact = 1}},
                               ascii = {.state = {.ascii = 1}};
    PRINT(unicode_width_shift, __builtin_ctz(int_at(&wide, state)));
    PRINT(unicode_is_compact, int_at(&compact, state));
    PRINT(unicode_is_ascii, int_at(&ascii, state));
    EXPECT(state + sizeof(int) <= MAX_STRING_HEADER_BYTES, true);
    PRINT(ascii_data, sizeof(PyASCIIObject));
    PRINT(unicode_data, sizeof(PyCompactUnicodeObject));
}

static void print_types(void)
{
    start_line();
    PRINT(type_name, offsetof(PyTypeObject, tp_name));
    PRINT(type_basic_size, offsetof(PyTypeObject, tp_basicsize));
    PRINT(type_vectorcall_offset, offsetof(PyTypeObject, tp_vectorcall_offset));
    PRINT(type_flags, offsetof(PyTypeObject, tp_flags));
    PRINT(type_base, offsetof(PyTypeObject, tp_base));
    PRINT(type_descriptor_get, offsetof(PyTypeObject, tp_descr_get));
    EXPECT(TYPE_IS_ON_HEAP, Py_TPFLAGS_HEAPTYPE);
    EXPECT(TYPE_IS_LONG, Py_TPFLAGS_LONG_SUBCLASS);
    EXPECT(TYPE_IS_LIST, Py_TPFLAGS_LIST_SUBCLASS);
    EXPECT(TYPE_IS_DICT, Py_TPFLAGS_DICT_SUBCLASS);
    EXPECT(TYPE_IS_TUPLE, Py_TPFLAGS_TUPLE_SUBCLASS);
    EXPECT(TYPE_IS_UNICODE, Py_TPFLAGS_UNICODE_SUBCLASS);
    EXPECT(TYPE_IS_EXCEPTION, Py_TPFLAGS_BASE_EXC_SUBCLASS);
}

static void print_code(void)
{
    start_line();
    EXPECT(sizeof(PyCodeObject) <= MAX_CODE_BYTES, true);
    PRINT(code_flags, offsetof(PyCodeObject, co_flags));
    PRINT(code_first_line, offsetof(PyCodeObject, co_firstlineno));
    PRINT(code_file, offsetof(PyCodeObject, co_filename));
    PRINT(code_name, offsetof(PyCodeObject, co_name));
    PRINT(code_extra, offsetof(PyCodeObject, co_extra));
#if PY_MINOR_VERSION == 9
    PRINT(code_lines, offsetof(PyCodeObject, co_lnotab));
    print_text("line_table", "LINE_TABLE_STEPS");
#else
    PRINT(code_lines, offsetof(PyCodeObject, co_linetable));
    print_text("line_table", PY_MINOR_VERSION == 10 ? "LINE_TABLE_RANGES" : "LINE_TABLE_LOCATIONS");
#endif
#if PY_MINOR_VERSION < 11
    PRINT(code_size, sizeof(PyCodeObject));
    PRINT(code_qualified_name, offsetof(PyCodeObject, co_name));
#else
    PRINT(code_size, offsetof(PyCodeObject, co_code_adaptive));
    PRINT(code_qualified_name, offsetof(PyCodeObject, co_qualname));
    PRINT(code_bytecode, offsetof(PyCodeObject, co_code_adaptive));
    PRINT(code_first_traceable, offsetof(PyCodeObject, _co_firsttraceable));
#endif
}

static void print_threads(void)
{
    start_line();
    PRINT(thread_handle, offsetof(PyThreadState, thread_id));
#if PY_MINOR_VERSION < 11
    PRINT(thread_frame, offsetof(PyThreadState, frame));
    PRINT(cframe_frame, -1);
#elif PY_MINOR_VERSION < 13
    PRINT(thread_frame, offsetof(PyThreadState, cframe));
    PRINT(cframe_frame, offsetof(_PyCFrame, current_frame));
#else
    PRINT(thread_frame, offsetof(PyThreadState, current_frame));
    PRINT(cframe_frame, -1);
#endif
}

static void print_frames(void)
{
    start_line();
#if PY_MINOR_VERSION < 11
    PRINT(frame_code, offsetof(PyFrameObject, f_code));
    PRINT(frame_previous, offsetof(PyFrameObject, f_back));
    PRINT(frame_instruction, offsetof(PyFrameObject, f_lasti));
    PRINT(frame_locals, offsetof(PyFrameObject, f_localsplus));
    PRINT(frame_size, offsetof(PyFrameObject, f_lasti) + sizeof(int));
    PRINT(instruction_bytes, PY_MINOR_VERSION == 9 ? 1 : sizeof(_Py_CODEUNIT));
    EXPECT(offsetof(PyFrameObject, f_lasti) < MAX_FRAME_BYTES, true);
#else
    PRINT_FEATURE(has_interpreter_frames, true);
    PRINT(frame_size, offsetof(_PyInterpreterFrame, localsplus));
    EXPECT(offsetof(_PyInterpreterFrame, localsplus) <= MAX_FRAME_BYTES, true);
    PRINT(frame_previous, offsetof(_PyInterpreterFrame, previous));
    PRINT(frame_locals, offsetof(_PyInterpreterFrame, localsplus));
    PRINT(frame_owner, offsetof(_PyInterpreterFrame, owner));
    EXPECT(OWNED_BY_THREAD, FRAME_OWNED_BY_THREAD);
    EXPECT(OWNED_BY_GENERATOR, FRAME_OWNED_BY_GENERATOR);
    EXPECT(OWNED_BY_INTERPRETER, FRAME_OWNED_BY_FRAME_OBJECT + 1);
#if PY_MINOR_VERSION < 13
    PRINT(frame_code, offsetof(_PyInterpreterFrame, f_code));
    PRINT(frame_instruction, offsetof(_PyInterpreterFrame, prev_instr));
#else
    PRINT(frame_code, offsetof(_PyInterpreterFrame, f_executable));
    PRINT(frame_instruction, offsetof(_PyInterpreterFrame, instr_ptr));
#endif
#endif
}

static void print_free_threading(void)
{
#ifdef Py_GIL_DISABLED
    PRINT_FEATURE(is_free_threaded, true);
    PRINT(frame_copy_number, offsetof(_PyInterpreterFrame, tlbc_index));
    PRINT(code_copies, offsetof(PyCodeObject, co_tlbc));
    PRINT(copies_first, offsetof(_PyCodeArray, entries));
    EXPECT(sizeof(int), sizeof(((_PyInterpreterFrame *)NULL)->tlbc_index));
    EXPECT(sizeof(struct py_critical_section), sizeof(PyCriticalSection));
    EXPECT(sizeof(py_mutex), sizeof(PyMutex));
    start_line();
#endif
}

/* No header tells these. A new version is taken to behave as the last one did, and the tests show if it does not. */
static void print_behaviour(void)
{
    PRINT_FEATURE(wakes_daemons_at_shutdown, PY_MINOR_VERSION == 10);
    PRINT_FEATURE(evaluates_new_generators, PY_MINOR_VERSION == 11);
    PRINT_FEATURE(has_monitoring, PY_MINOR_VERSION >= 12);
    PRINT_FEATURE(warns_of_threads_at_fork, PY_MINOR_VERSION >= 12);
    PRINT_FEATURE(drops_events_when_tools_meet, PY_MINOR_VERSION >= 13);
}

int main(void)
{
    printf("{");
    start_line();
    PRINT(minor, PY_MINOR_VERSION);
    print_free_threading();
    print_behaviour();
    print_objects();
    print_types();
    print_strings();
    print_threads();
    print_frames();
    print_code();
    start_line();
    PRINT(for_iter, FOR_ITER);
    PRINT(extended_arg, EXTENDED_ARG);
    PRINT(jump_bytes, PY_MINOR_VERSION == 9 ? 1 : 2);
    printf("\n},\n");
    return has_failed;
}
