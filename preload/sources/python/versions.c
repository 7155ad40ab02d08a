#include "preload/sources/python/versions.h"

#include <dlfcn.h>
#include <stdio.h>

#include "preload/guest/fork_guard.h"
#include "preload/recorder/software.h"
#include "preload/sources/python/api.h"

enum {
    TEXT_BYTES = 64
};

static void read_attribute(py_object *module, const char *name, char text[TEXT_BYTES])
{
    py_object *value = python_attribute(module, name);
    struct python_text found = python_text_of(value);
    snprintf(text, TEXT_BYTES, "%.*s", (int)(found.length < TEXT_BYTES ? found.length : TEXT_BYTES), found.bytes);
    python_text_release(found);
    py.Py_DecRef(value);
}

/* The library that is loaded may be another than torch was built with. The call only gives a constant. */
static void ask_nccl(char text[TEXT_BYTES])
{
    fork_guard_hold();
    void *library = dlopen("libnccl.so.2", RTLD_LAZY | RTLD_NOLOAD);
    int (*get_version)(int *) = library ? (int (*)(int *))dlsym(library, "ncclGetVersion") : NULL;
    int code = 0;
    if (get_version && get_version(&code) == 0 && code >= 20900) /* before 2.9 it was packed otherwise */
        snprintf(text, TEXT_BYTES, "%d.%d.%d", code / 10000, code / 100 % 100, code % 100);
    if (library)
        dlclose(library);
    dlerror(); /* or the job would find our failed look-up there */
    fork_guard_release();
}

void versions_learn(void)
{
    static bool is_done;
    py_object *module = !is_done && python_loaded_module("torch._C") ? python_loaded_module("torch.version") : NULL;
    if (!module)
        return;
    char torch[TEXT_BYTES], cuda[TEXT_BYTES], nccl[TEXT_BYTES] = "";
    /* The module is there before its code has run. */
    py_object *last = python_attribute(module, "git_version");
    bool is_first = last && !is_done;
    is_done |= is_first;
    py.Py_DecRef(last);
    if (!is_first)
        return;
    read_attribute(module, "__version__", torch);
    read_attribute(module, "cuda", cuda);
    if (cuda[0])
        ask_nccl(nccl);
    software_set_versions(torch, cuda, nccl);
}
