/* Which thread has which writer. A writer and its ring outlive their thread, and go to the next new one. */
#pragma once

#include "preload/writer.h"

/* The writer of a ring below `shared.header->ring_count`. */
struct writer *threads_writer(uint32_t ring);

/* Changes when a new collector takes over. */
extern _Atomic uint32_t threads_connection;

/* Makes every thread introduce itself and restate its stack at its next event. */
void threads_restate(void);

/* In a fork child. */
void threads_forget(void);
