/* What a source of events uses to record them. Every function may be called from any thread, with or without the
 * GIL, and leaves errno alone. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "preload/guest/config.h"
#include "preload/guest/host.h"
#include "preload/recorder/writer.h"
#include "proto/counters.h"
#include "proto/events.pb-c.h"

#define LIBPROF_EXPORT __attribute__((visibility("default")))

/* Says what a source is doing, for the report. The reason, which is copied, is a phrase for the user. */
void source_set_state(Pb__Source source, Pb__SourceState state, const char *reason);

/* For a thread of ours that calls into the job's libraries, and so into the hooks of other sources. */
extern _Thread_local bool thread_is_unrecorded __attribute__((tls_model("initial-exec")));

/* The calling thread's writer, or NULL while nothing is being recorded. The first call in a process, or in a fork
 * child, starts recording. Do not keep the result across a call into the job, which may fork. */
static inline struct writer *recorder_writer(void)
{
    struct writer *writer = thread_writer;
    return __builtin_expect(writer && !atomic_load_explicit(&writers_paused, memory_order_relaxed), 1)
               ? writer
               : writer_for_new_thread();
}

/* Reports a value, which the counter's rule merges into the step that is under way. It may be called from the sender
 * too, and never starts a recording. */
void recorder_report_counter(enum counter_id counter, uint64_t value);

/* Adds a name and returns its id, or 0 (counted) when the table is full. It takes a lock and does not look for
 * duplicates, so callers keep the id. Call it only after recorder_writer() has returned a writer. */
uint32_t names_add(const Pb__Name *name);
uint32_t names_add_text(Pb__NameKind kind, const char *text);

/* Changes when every id that was kept is void: in a fork child, and when an attach brings other rules. Never 0. */
extern uint32_t names_generation;

void recorder_count_loss(enum loss_kind kind, uint64_t count);
