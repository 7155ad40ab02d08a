#pragma once

/* Returns a non-blocking socket to this run's collector, which is started if need be, or a negative errno. The first
 * failure is logged. It never waits for the collector to come up. */
int dial_collector(void);
