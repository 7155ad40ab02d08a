/* CPython's C API, found at run time: one binary serves every version, and programs that are not Python. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

typedef struct py_object py_object;
typedef struct py_thread py_thread;
typedef struct py_interpreter py_interpreter;
typedef struct py_frame py_frame; /* the interpreter's own frame: PyFrameObject up to 3.10, then _PyInterpreterFrame */

typedef py_object *py_evaluator(py_thread *thread, py_frame *frame, int throwing);
typedef py_object *py_vectorcall(py_object *callable, py_object *const *args, size_t count, py_object *keywords);

/* Of a free-threaded build. A mutex of 0 is free. */
typedef uint8_t py_mutex;
struct py_critical_section {
    void *opaque[2];
};

struct py_method {
    const char *name;
    py_object *(*function)(py_object *self, py_object *args);
    int flags;
    const char *doc;
};

enum {
    PY_METH_VARARGS = 1
};

#define PYTHON_FUNCTIONS(X)                                                                                            \
    X(int, Py_IsInitialized, (void))                                                                                   \
    X(int, Py_AddPendingCall, (int (*)(void *), void *))                                                               \
    X(void, Py_IncRef, (py_object *))                                                                                  \
    X(void, Py_DecRef, (py_object *))                                                                                  \
    X(int, PySys_AddAuditHook, (int (*)(const char *, py_object *, void *), void *))                                   \
    X(py_object *, PySys_GetObject, (const char *))                                                                    \
    X(py_thread *, PyThreadState_Get, (void))                                                                          \
    X(py_thread *, PyGILState_GetThisThreadState, (void))                                                              \
    X(int, PyGILState_Ensure, (void))                                                                                  \
    X(void, PyGILState_Release, (int))                                                                                 \
    X(py_thread *, PyInterpreterState_ThreadHead, (py_interpreter *))                                                  \
    X(py_object *, Py_BuildValue, (const char *, ...))                                                                 \
    X(py_object *, PyObject_Call, (py_object *, py_object *, py_object *))                                             \
    X(int, PyObject_IsTrue, (py_object *))                                                                             \
    X(int, PyGILState_Check, (void))                                                                                   \
    X(py_interpreter *, PyInterpreterState_Main, (void))                                                               \
    X(py_evaluator *, _PyInterpreterState_GetEvalFrameFunc, (py_interpreter *))                                        \
    X(void, _PyInterpreterState_SetEvalFrameFunc, (py_interpreter *, py_evaluator *))                                  \
    X(py_object *, _PyEval_EvalFrameDefault, (py_thread *, py_frame *, int))                                           \
    X(void, PyErr_Fetch, (py_object **, py_object **, py_object **))                                                   \
    X(void, PyErr_Restore, (py_object *, py_object *, py_object *))                                                    \
    X(void, PyErr_Clear, (void))                                                                                       \
    X(py_object *, PyObject_GenericGetAttr, (py_object *, py_object *))                                                \
    X(py_object *, _PyType_Lookup, (py_object *, py_object *))                                                         \
    X(py_object *, PyUnicode_InternFromString, (const char *))                                                         \
    X(py_object *, PyException_GetTraceback, (py_object *))                                                            \
    X(py_object *, PyFrame_GetCode, (py_object *))                                                                     \
    X(py_object *, PyObject_CallFunction, (py_object *, const char *, ...))                                            \
    X(int, PyObject_SetAttrString, (py_object *, const char *, py_object *))                                           \
    X(py_object *, PyObject_CallMethod, (py_object *, const char *, const char *, ...))                                \
    X(py_object *, PyObject_CallObject, (py_object *, py_object *))                                                    \
    X(py_object *, PyCFunction_NewEx, (const struct py_method *, py_object *, py_object *))                            \
    X(py_object *, PyImport_ImportModule, (const char *))                                                              \
    X(py_object *, PyDict_GetItemString, (py_object *, const char *))                                                  \
    X(int, PyDict_DelItemString, (py_object *, const char *))                                                          \
    X(int, PyDict_Next, (py_object *, ssize_t *, py_object **, py_object **))                                          \
    X(py_object *, PyWeakref_NewRef, (py_object *, py_object *))                                                       \
    X(ssize_t, PyList_Size, (py_object *))                                                                             \
    X(py_object *, PyList_GetItem, (py_object *, ssize_t))                                                             \
    X(int, PyList_Append, (py_object *, py_object *))                                                                  \
    X(ssize_t, PyTuple_Size, (py_object *))                                                                            \
    X(py_object *, PyTuple_GetItem, (py_object *, ssize_t))                                                            \
    X(long long, PyLong_AsLongLong, (py_object *))                                                                     \
    X(long long, PyLong_AsLongLongAndOverflow, (py_object *, int *))                                                   \
    X(py_object *, PyUnicode_Substring, (py_object *, ssize_t, ssize_t))                                               \
    X(const char *, PyUnicode_AsUTF8AndSize, (py_object *, ssize_t *))                                                 \
    X(py_object *, PyUnicode_AsEncodedString, (py_object *, const char *, const char *))

struct python_api {
#define DECLARE(result, name, parameters) result(*name) parameters; // NOLINT(bugprone-macro-parentheses)
    PYTHON_FUNCTIONS(DECLARE)
#undef DECLARE
    /* These changed their names between versions. */
    int (*is_finalizing)(void);
    py_thread *(*running_thread)(void); /* may be NULL, or up to 3.11 another thread's */
    ssize_t (*request_code_extra)(void (*)(void *));
    int (*set_code_extra)(py_object *, ssize_t, void *);

    py_object *none, *code_type, *cell_type, *function_type, *property_type;
    _Atomic bool is_loaded; /* nothing else here, or in the layout, is good until then */
};

/* Filled by python_api_load(). A function that lends a reference to what the job can change needs a counterpart in
 * section.c. */
extern struct python_api py;

/* Stores a symbol's address, and returns whether there is one. */
bool python_find(void *destination, const char *name);

/* The hooks run while the job may have an exception pending. Whatever can raise goes between these two. */
struct saved_error {
    py_object *type, *value, *traceback;
    int c_errno;
};

struct saved_error python_error_save(void);
void python_error_restore(struct saved_error saved);

/* The text of a str, as UTF-8. What cannot be encoded is escaped, and anything but a str gives "". */
struct python_text {
    const char *bytes;
    size_t length;
    py_object *owner;
};

struct python_text python_text_of(py_object *string);

static inline void python_text_release(struct python_text text)
{
    py.Py_DecRef(text.owner);
}

/* A new reference or NULL, with no exception left set. `object` may be NULL, and `name` is a constant. An attribute
 * that Python code would have to compute counts as missing: such code could do anything, and signal handlers would run
 * in it and lose what they raise. */
py_object *python_attribute(py_object *object, const char *name);

/* Borrowed from sys.modules, or NULL. Unlike PyImport_GetModuleDict(), which aborts then, these survive the
 * interpreter's shutdown. */
py_object *python_loaded_modules(void);
py_object *python_loaded_module(const char *name);

/* By the names of its class and that one's bases, so no Python code runs. `object` may be NULL. */
bool python_is_instance_of(const py_object *object, const char *class_name);

/* Takes over the reference to `object`, which may be NULL. Gives -1 for anything but an int. */
long long python_take_integer(py_object *object);

/* A builtin function whose vectorcall slot is the callback itself. That saves the builtin's own dispatch, and its check
 * of the recursion limit, which would raise in a job that is close to it. */
py_object *python_callback_new(py_vectorcall *callback);

/* A vectorcall's count carries a flag in its top bit. */
static inline size_t python_argument_count(size_t count)
{
    return count << 1 >> 1;
}

/* Takes over the result of a call, which may be NULL, and returns whether there was one. Leaves no exception set. */
bool python_succeeded(py_object *result);

/* A new reference to None, for a callback to return. */
py_object *python_none(void);
