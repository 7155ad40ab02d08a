/* Why a process cannot be attached to. Each result is a cause and its fix, to follow "process N: ", or else NULL. */
#pragma once

#include "tools/attach/image.h"

/* Whether it runs CPython, as far as can be told without the right to trace it. */
bool image_is_python(const struct image *image);

/* For a process that we can see nothing of, or that runs no Python. */
const char *refusal_of_program(pid_t pid);

/* What stands against an injection, found without touching the process. */
const char *refusal_to_trace(const struct image *image);

/* For a negative errno from ptrace, or from the search for a safe point. Never NULL. */
const char *refusal_for_error(pid_t pid, int error);
