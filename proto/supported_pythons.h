/* The versions that preload/sources/python/layouts.inc has rows for, as messages name them. */
#pragma once

#define SUPPORTED_PYTHONS "CPython 3.9 to 3.15"
#define SUPPORTED_FREE_THREADED "3.14"

/* Ends the version of a free-threaded build, and the name of its library's folder. */
#define FREE_THREADED_SUFFIX "t"

#define NO_ATTACH_WITHOUT_GIL "a free-threaded Python can only be recorded from its start: use prof run or LIBPROF=on"
