/* Reading how nn.Modules hold each other, without running any Python code. All of it needs the GIL, and may let other
 * threads run, since a garbage collection can come at any allocation. */
#pragma once

#include "preload/sources/python/api.h"

struct tree_module {
    py_object *module, *key; /* both are held. The root has no key */
    size_t parent;
};

/* A module and all below it, in the order of named_modules(), and without wrappers. */
struct module_tree {
    struct tree_module *items;
    size_t count, capacity;
    bool is_cut; /* by a limit */
};

/* A new reference to the module itself, or if that is a wrapper such as DDP, to the one that it stands for. */
py_object *module_unwrapped(py_object *module);

/* The largest tree that has `module` in it, under a module that the thread's frames or `__main__` have a variable for,
 * or else under `module` itself. Adds the number of objects that it looked at to `*work`. Empty if memory ran out. */
struct module_tree module_tree_around(py_object *module, size_t *work);
void module_tree_free(struct module_tree *tree);

/* Returns false if it does not fit. */
bool module_tree_path(const struct module_tree *tree, size_t index, char *path, size_t size);
