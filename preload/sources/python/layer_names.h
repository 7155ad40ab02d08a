/* Names for the calls of nn.Modules, which say where in its model each is. It needs the GIL. */
#pragma once

#include "preload/recorder/writer.h"
#include "preload/sources/python/api.h"

/* For a frame that is about to be entered, and calls `module`: a NAME_LAYER, or failing that the name for its class. */
uint32_t layer_name_of(const struct writer *writer, struct open_frame frame, py_object *module);
