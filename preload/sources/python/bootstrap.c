#include "preload/sources/python/bootstrap.h"

#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>

#include "preload/recorder/upcalls.h"
#include "preload/sources/python/code.h"
#include "preload/sources/python/hooks.h"
#include "preload/sources/python/python.h"
#include "preload/sources/python/section.h"

/* The start of an entry in CPython's private list of audit hooks. */
struct audit_entry {
    struct audit_entry *next;
    int (*function)(const char *event, py_object *args, void *data);
};

static struct audit_entry **audit_list;
static bool is_waiting_for_gil;

/* With the GIL. */
static void begin(void)
{
    struct saved_error saved = python_error_save();
    struct section section;
    section_begin(&section);
    if (settings.mode == MODE_STANDBY)
        python_follow_forks();
    else if (python_hooks_install() == HOOK_SLOT_BUSY)
        python_give_up("another tool has replaced Python's frame evaluator");
    section_end(&section);
    upcalls.interpreter_started();
    python_error_restore(saved);
}

static int on_audit_event(const char *event, py_object *args, void *data)
{
    (void)event, (void)args, (void)data;
    static bool has_run;
    if (has_run || !py.Py_IsInitialized())
        return 0;
    has_run = true;
    /* The entry is unlinked and leaked. Left in place it slows every audited call, and under -X dev Python would free
     * it at exit with an allocator other than the one that it came from, and crash. */
    for (struct audit_entry **link = audit_list; link && *link; link = &(*link)->next) {
        if ((*link)->function == on_audit_event) {
            *link = (*link)->next;
            break;
        }
    }
    begin();
    return 0;
}

/* The head of the list is the one word of _PyRuntime that adding the first hook changes. */
static void add_audit_hook(void)
{
    void **runtime = dlsym(RTLD_DEFAULT, "_PyRuntime");
    Dl_info info;
    const ElfW(Sym) *symbol = NULL;
    size_t words = runtime && dladdr1(runtime, &info, (void **)&symbol, RTLD_DL_SYMENT) && symbol
                       ? symbol->st_size / sizeof(void *)
                       : 0;
    /* It lies in the first pages, ahead of the static objects and the main interpreter. */
    enum {
        WORDS_AHEAD_OF_STATIC_OBJECTS = 4096
    };
    words = words < WORDS_AHEAD_OF_STATIC_OBJECTS ? words : WORDS_AHEAD_OF_STATIC_OBJECTS;
    void **before = words ? malloc(words * sizeof(void *)) : NULL;
    if (before)
        memcpy(before, runtime, words * sizeof(void *));

    if (py.PySys_AddAuditHook(on_audit_event, NULL) != 0)
        python_give_up("Python refused an audit hook");

    size_t changes = 0;
    for (size_t i = 0; before && i < words; i++)
        if (before[i] != runtime[i] && changes++ == 0)
            audit_list = (struct audit_entry **)&runtime[i];
    if (changes != 1)
        audit_list = NULL;
    free(before);
}

/* For the wheel's .pth file, which loads the library when Python has already started. It is called with the GIL. */
__attribute__((visibility("default"))) void libprof_hook_python(void)
{
    if (is_waiting_for_gil) {
        is_waiting_for_gil = false;
        begin();
    }
}

void bootstrap_python(void)
{
    const char *problem = settings.mode == MODE_STANDBY ? python_attach_problem() : python_api_load();
    if (settings.mode == MODE_ON && !source_is_wanted(PB__SOURCE__SOURCE_PYTHON))
        return;
    if (problem)
        python_give_up(problem);
    else if (py.Py_IsInitialized())
        is_waiting_for_gil = true;
    else
        add_audit_hook();
}
