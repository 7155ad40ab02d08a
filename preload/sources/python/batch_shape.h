/* The batch that a model is given: the sizes of its main input. It needs the GIL, and may clear a Python exception. */
#pragma once

#include "preload/recorder/writer.h"
#include "preload/sources/python/api.h"

/* What a module is made of, which is looked up at its first call. All zero until then. */
struct module_traits {
    bool are_known;
    bool has_parameters;
    bool has_sequence_first; /* some layer of it takes the batch as its second dimension */
    bool is_divided;         /* among ranks, other than for data parallelism */
};

/* Writes the NOTE_BATCH for the innermost frame, which calls a module from outside any other. `args` and `keywords` are
 * those of the call, and may be NULL. */
void batch_shape_note(struct writer *writer, py_object *module, struct module_traits *traits, py_object *args,
                      py_object *keywords);
