/* Making a process listen for us, by loading the library into it through ptrace. */
#pragma once

#include <sys/types.h>

/* Returns NULL, or why it could not be done and what to do about that. */
const char *inject_library(pid_t pid);
