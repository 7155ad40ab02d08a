/* Sorts any number of events in bounded memory: sorted stretches go to a file with no name, and are merged from it. */
#pragma once

#include "tools/import/event.h"

struct sorter;

/* `compare` is as for qsort(). Borrows `spill_folder`. */
struct sorter *sorter_new(int (*compare)(const void *, const void *), const char *spill_folder);
void sorter_free(struct sorter *sorter); /* takes NULL */

void sorter_add(struct sorter *sorter, const struct trace_event *event);

/* The events in order, then false. Nothing may be added after the first call. */
bool sorter_take(struct sorter *sorter, struct trace_event *event);

/* 0, or the errno of the first failure with the file. After one, no more events are taken. */
int sorter_error(const struct sorter *sorter);
