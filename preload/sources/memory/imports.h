/* The words through which a loaded library calls a function by name. Writing one redirects that library's calls alone,
 * needs no knowledge of a layout, and works in a process that is already running. */
#pragma once

#include <link.h>
#include <stdbool.h>

struct library {
    struct dl_phdr_info object;
    void *handle; /* never closed, so that the library stays */
};

/* By the name of its file. Returns false if the job has not loaded it. It takes the dynamic loader's locks. */
bool library_find(struct library *library, const char *file);

struct import {
    void **word; /* NULL if the library has none for that name */
    bool is_read_only;
};

struct import import_find(const struct library *library, const char *symbol);

/* Returns false if the word cannot be written. It takes no lock. */
bool import_redirect(struct import import, void *function);
