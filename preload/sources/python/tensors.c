#include "preload/sources/python/tensors.h"

#include "preload/sources/python/layout.h"

bool is_tensor(const py_object *object)
{
    return python_is_instance_of(object, "torch._C.TensorBase") ||
           python_is_instance_of(object, "torch._C._TensorBase");
}

bool tensor_is_plain(py_object *tensor)
{
    const char *type = tensor ? object_type_name(tensor) : "";
    bool is_torchs = (strcmp(type, "Tensor") == 0 || strcmp(type, "Parameter") == 0) && is_tensor(tensor);
    py_object *core = is_torchs ? python_loaded_module("torch._C") : NULL;
    return core && python_take_integer(py.PyObject_CallMethod(core, "_has_torch_function_unary", "(O)", tensor)) == 0;
}
