#include "preload/sources/python/checkouts.h"

#include <stdatomic.h>
#include <string.h>

#include "preload/guest/user_rules.h"
#include "preload/sources/python/layout.h"
#include "proto/os/hash.h"

enum {
    MAX_CHECKOUTS = 128
};

/* Only ever added to, with the GIL. */
static struct checkout {
    uint64_t hash; /* of its folder, with the last slash */
    size_t length;
    Pb__Origin origin;
} checkouts[MAX_CHECKOUTS];
static _Atomic size_t checkout_count;

Pb__Origin checkouts_origin(const char *file)
{
    size_t length = strlen(file), count = checkout_count;
    for (const struct checkout *known = checkouts; known < checkouts + count; known++)
        if (known->length < length && hash_bytes(file, known->length, 0) == known->hash)
            return known->origin;
    return PB__ORIGIN__ORIGIN_USER;
}

/* The length of the package's folder in the path of one of its modules, or 0. */
static size_t package_folder_length(const char *module, struct python_text path)
{
    static const char PACKAGE_FILE[] = "/__init__.py", MODULE_FILE[] = ".py";
    bool is_package = path.length >= strlen(PACKAGE_FILE) &&
                      strcmp(path.bytes + path.length - strlen(PACKAGE_FILE), PACKAGE_FILE) == 0;
    size_t tail = strlen(module) + strlen(is_package ? PACKAGE_FILE : MODULE_FILE), top = strcspn(module, ".");
    if (tail > path.length)
        return 0;
    const char *folder = path.bytes + path.length - tail;
    return memcmp(folder, module, top) == 0 && folder[top] == '/' ? path.length - tail + top + 1 : 0;
}

static bool remember_if_holds(const char *module, const void *context)
{
    const char *file = context;
    size_t top = strcspn(module, ".");
    if (!memmem(file, strlen(file), module, top))
        return false;
    py_object *path = python_attribute(python_loaded_module(module), "__file__");
    struct python_text text = python_text_of(path);
    size_t length = package_folder_length(module, text);
    bool holds = length && strncmp(file, text.bytes, length) == 0;
    python_text_release(text);
    py.Py_DecRef(path);
    size_t count = checkout_count;
    if (holds && count < MAX_CHECKOUTS) {
        Pb__Origin origin = strcmp(module, "torch") == 0 ? PB__ORIGIN__ORIGIN_TORCH : PB__ORIGIN__ORIGIN_PACKAGE;
        checkouts[count] = (struct checkout){hash_bytes(file, length, 0), length, origin};
        checkout_count = count + 1;
    }
    return holds;
}

bool checkouts_find(const char *file)
{
    return rules_any_package(user_rules(), remember_if_holds, file);
}
