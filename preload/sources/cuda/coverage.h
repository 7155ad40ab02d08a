/* Tells the collector which of the GPU's time libprof has seen, so that it takes none of the rest for idle. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* On any thread. A ring of the job's must not be sent last: GPU records refer to the launches in it. */
void coverage_starts_with_driver(void);
void coverage_stops_at_once(void);

/* The rest are for libprof's own thread. A stop that follows a stop writes nothing. */
void coverage_resumes(void);
void coverage_stops(void);
bool coverage_has_stopped(void);

/* Every record of work that was launched before this time has been written. */
void coverage_is_complete_until(uint64_t time_ns);

/* Makes what this thread says next reach the collector after the records that any thread has written. */
void coverage_follows_all_records(void);
