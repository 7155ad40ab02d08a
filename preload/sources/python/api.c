#include "preload/sources/python/api.h"

#include <dlfcn.h>
#include <errno.h>

#include "preload/sources/python/layout.h"

struct python_api py;

bool python_find(void *destination, const char *name)
{
    void *address = dlsym(RTLD_DEFAULT, name);
    memcpy(destination, &address, sizeof address);
    return address != NULL;
}

struct saved_error python_error_save(void)
{
    struct saved_error saved = {.c_errno = errno};
    py.PyErr_Fetch(&saved.type, &saved.value, &saved.traceback);
    return saved;
}

void python_error_restore(struct saved_error saved)
{
    py.PyErr_Restore(saved.type, saved.value, saved.traceback);
    errno = saved.c_errno;
}

struct python_text python_text_of(py_object *string)
{
    if (!string || !object_has_type_flag(string, TYPE_IS_UNICODE))
        return (struct python_text){"", 0, NULL};
    ssize_t length;
    const char *bytes = py.PyUnicode_AsUTF8AndSize(string, &length);
    if (bytes)
        return (struct python_text){bytes, (size_t)length, NULL};
    py.PyErr_Clear();
    py_object *escaped = py.PyUnicode_AsEncodedString(string, "utf-8", "backslashreplace");
    py.PyErr_Clear();
    return escaped ? (struct python_text){(const char *)bytes_data(escaped), object_size(escaped), escaped}
                   : (struct python_text){"", 0, NULL};
}

static bool is_written_in_python(const py_object *descriptor)
{
    const py_object *type = object_type(descriptor);
    if (type != py.property_type)
        return object_has_type_flag(descriptor, TYPE_IS_ON_HEAP) && pointer_at(type, layout.type_descriptor_get);
    const py_object *getter = pointer_at(descriptor, layout.property_getter);
    return getter && object_type(getter) == py.function_type;
}

/* A new reference. Making the string anew would be most of what a probe costs. */
static py_object *attribute_key(const char *name)
{
    static struct {
        const char *name;
        py_object *key;
    } known[128];
    __typeof__(*known) *slot = &known[(uintptr_t)name * UINT64_C(0x9e3779b97f4a7c15) >> 57];
    if (py.is_finalizing())
        return py.PyUnicode_InternFromString(name);
    if (slot->name != name) {
        py_object *key = py.PyUnicode_InternFromString(name), *earlier = slot->key;
        *slot = (__typeof__(*known)){key ? name : NULL, key};
        py.Py_DecRef(earlier);
    }
    py.Py_IncRef(slot->key);
    return slot->key;
}

py_object *python_attribute(py_object *object, const char *name)
{
    py_object *key = object ? attribute_key(name) : NULL;
    const py_object *descriptor = key ? py._PyType_Lookup(object_type(object), key) : NULL;
    bool is_plain = key && !(descriptor && is_written_in_python(descriptor));
    py_object *value = is_plain ? py.PyObject_GenericGetAttr(object, key) : NULL;
    py.Py_DecRef(key);
    if (!value)
        py.PyErr_Clear();
    return value;
}

py_object *python_loaded_modules(void)
{
    py_object *modules = py.PySys_GetObject("modules");
    return modules && object_has_type_flag(modules, TYPE_IS_DICT) ? modules : NULL;
}

py_object *python_loaded_module(const char *name)
{
    py_object *modules = python_loaded_modules();
    return modules ? py.PyDict_GetItemString(modules, name) : NULL;
}

bool python_is_instance_of(const py_object *object, const char *class_name)
{
    for (const py_object *type = object ? object_type(object) : NULL; type; type = pointer_at(type, layout.type_base))
        if (strcmp(pointer_at(type, layout.type_name), class_name) == 0)
            return true;
    return false;
}

long long python_take_integer(py_object *object)
{
    long long value = object && object_has_type_flag(object, TYPE_IS_LONG) ? py.PyLong_AsLongLong(object) : -1;
    py.Py_DecRef(object);
    py.PyErr_Clear();
    return value;
}

static py_object *do_nothing(py_object *self, py_object *args)
{
    (void)self, (void)args;
    return python_none();
}

py_object *python_callback_new(py_vectorcall *callback)
{
    static const struct py_method method = {"libprof", do_nothing, PY_METH_VARARGS, NULL};
    py_object *function = py.PyCFunction_NewEx(&method, NULL, NULL);
    if (function)
        memcpy((char *)function + int_at(object_type(function), layout.type_vectorcall_offset), &callback,
               sizeof callback);
    return function;
}

py_object *python_none(void)
{
    py.Py_IncRef(py.none);
    return py.none;
}

bool python_succeeded(py_object *result)
{
    py.Py_DecRef(result);
    py.PyErr_Clear();
    return result != NULL;
}
