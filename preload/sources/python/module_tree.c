#include "preload/sources/python/module_tree.h"

#include <stdlib.h>

#include "preload/sources/python/layout.h"
#include "preload/sources/python/section.h"
#include "proto/os/count_of.h"
#include "proto/record.h"

enum {
    MAX_DEPTH = 32,
    MAX_HOLDERS = 64,
    MAX_FRAMES = 128,
    MAX_GLOBALS = 4096,
    VARIABLES_PER_WORK = 16 /* looking at one is that much cheaper than looking into a module */
};

/* A model keeps its paths when it is wrapped, as it does in a distributed checkpoint. */
static const struct {
    const char *class_name, *key;
} WRAPPERS[] = {
    {"DistributedDataParallel", "module"},
    {"DataParallel", "module"},
    {"DeepSpeedEngine", "module"},
    {"Float16Module", "module"},
    {"OptimizedModule", "_orig_mod"},
    {"FullyShardedDataParallel", "_fsdp_wrapped_module"},
    {"ActivationWrapper", "_checkpoint_wrapped_module"},
    {"_FabricModule", "_forward_module"},
};

static py_object *dictionary_in(py_object *object, const char *name)
{
    py_object *found = python_attribute(object, name);
    if (found && object_has_type_flag(found, TYPE_IS_DICT))
        return found;
    py.Py_DecRef(found);
    return NULL;
}

static py_object *wrapped_by(py_object *module)
{
    for (size_t i = 0; i < COUNT_OF(WRAPPERS); i++) {
        py_object *children =
            python_is_instance_of(module, WRAPPERS[i].class_name) ? dictionary_in(module, "_modules") : NULL;
        py_object *child = children ? py.PyDict_GetItemString(children, WRAPPERS[i].key) : NULL;
        child = child == py.none ? NULL : child;
        py.Py_IncRef(child);
        py.Py_DecRef(children);
        if (child)
            return child;
    }
    return NULL;
}

py_object *module_unwrapped(py_object *module)
{
    py.Py_IncRef(module);
    py_object *inner;
    for (int depth = 0; depth < MAX_DEPTH && (inner = wrapped_by(module)); depth++) {
        py.Py_DecRef(module);
        module = inner;
    }
    return module;
}

static bool is_above(const struct module_tree *tree, size_t index, const py_object *module)
{
    for (; index && tree->items[index].module != module; index = tree->items[index].parent)
        continue;
    return tree->count && tree->items[index].module == module;
}

static bool make_room(struct module_tree *tree)
{
    if (tree->count == tree->capacity && tree->count < LIMIT_LAYERS) {
        size_t capacity = tree->capacity ? 2 * tree->capacity : 64;
        struct tree_module *items = realloc(tree->items, capacity * sizeof *items);
        tree->capacity = items ? capacity : tree->capacity;
        tree->items = items ? items : tree->items;
    }
    return tree->count < tree->capacity;
}

static void add_module(struct module_tree *tree, py_object *given, py_object *key, size_t parent, int depth)
{
    if (depth > MAX_DEPTH || !make_room(tree)) {
        tree->is_cut = true;
        return;
    }
    py.Py_IncRef(key);
    py_object *module = module_unwrapped(given);
    if (is_above(tree, parent, module)) {
        py.Py_DecRef(module);
        py.Py_DecRef(key);
        return;
    }
    size_t index = tree->count++;
    tree->items[index] = (struct tree_module){module, key, parent};
    py_object *children = dictionary_in(module, "_modules"), *child, *child_key;
    for (ssize_t place = 0; children && py.PyDict_Next(children, &place, &child_key, &child);)
        if (child != py.none)
            add_module(tree, child, child_key, index, depth + 1);
    py.Py_DecRef(children);
}

void module_tree_free(struct module_tree *tree)
{
    for (size_t i = 0; i < tree->count; i++) {
        py.Py_DecRef(tree->items[i].module);
        py.Py_DecRef(tree->items[i].key);
    }
    free(tree->items);
    *tree = (struct module_tree){0};
}

struct holders {
    py_object *items[MAX_HOLDERS]; /* held */
    size_t count, variables;
    py_object *method; /* the name of one that only modules have. Their classes may have any first base */
};

static void consider(struct holders *holders, py_object *object)
{
    holders->variables++;
    object = object && object_type(object) == py.cell_type ? section_field(object, layout.cell_content) : object;
    if (!object || holders->count == MAX_HOLDERS || !py._PyType_Lookup(object_type(object), holders->method))
        return;
    for (size_t i = 0; i < holders->count; i++)
        if (holders->items[i] == object)
            return;
    py.Py_IncRef(object);
    holders->items[holders->count++] = object;
}

/* A model's own code may call its parts and never the whole, as a training_step() does. */
static void consider_locals(struct holders *holders)
{
    py_frame *frame = frame_visible(thread_frame(py.PyThreadState_Get()));
    for (int depth = 0; frame && depth < MAX_FRAMES; frame = frame_visible(frame_previous(frame)), depth++) {
        long long count = python_take_integer(python_attribute(frame_code(frame), "co_nlocals"));
        for (int i = 0; i < count; i++)
            consider(holders, reference_at(frame, layout.frame_locals + i * (int)sizeof(void *)));
    }
}

static void consider_globals(struct holders *holders)
{
    py_object *modules = py.PySys_GetObject("modules");
    bool has_modules = modules && object_has_type_flag(modules, TYPE_IS_DICT);
    py_object *globals = dictionary_in(has_modules ? py.PyDict_GetItemString(modules, "__main__") : NULL, "__dict__"),
              *value;
    for (ssize_t place = 0; globals && place < MAX_GLOBALS && py.PyDict_Next(globals, &place, NULL, &value);)
        consider(holders, value);
    py.Py_DecRef(globals);
}

static bool has_module(const struct module_tree *tree, const py_object *module)
{
    for (size_t i = 0; i < tree->count; i++)
        if (tree->items[i].module == module)
            return true;
    return false;
}

struct module_tree module_tree_around(py_object *module, size_t *work)
{
    struct holders holders = {.method = py.PyUnicode_InternFromString("_call_impl")};
    if (holders.method) {
        consider_locals(&holders);
        consider_globals(&holders);
    }
    py.Py_DecRef(holders.method);

    struct module_tree largest = {0};
    add_module(&largest, module, NULL, 0, 0);
    size_t visited = largest.count;
    for (size_t i = 0; i < holders.count; i++) {
        struct module_tree tree = {0};
        if (visited < 4 * (size_t)LIMIT_LAYERS && !has_module(&largest, holders.items[i]))
            add_module(&tree, holders.items[i], NULL, 0, 0);
        visited += tree.count;
        if (tree.count > largest.count && has_module(&tree, module)) {
            module_tree_free(&largest);
            largest = tree;
        } else {
            module_tree_free(&tree);
        }
        py.Py_DecRef(holders.items[i]);
    }
    *work += visited + holders.variables / VARIABLES_PER_WORK + 1;
    return largest;
}

bool module_tree_path(const struct module_tree *tree, size_t index, char *path, size_t size)
{
    path[0] = '\0';
    if (!index)
        return true;
    if (!module_tree_path(tree, tree->items[index].parent, path, size))
        return false;
    struct python_text key = python_text_of(tree->items[index].key);
    char *end = path + strlen(path);
    bool fits = key.length + 2 <= size - (size_t)(end - path);
    if (fits)
        *(char *)mempcpy(stpcpy(end, end > path ? "." : ""), key.bytes, key.length) = '\0';
    python_text_release(key);
    return fits;
}
