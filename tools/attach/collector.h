/* The collector of an attached job. We start it, and not the job, whose container may hold no profd, and whose user may
 * not write where we do. */
#pragma once

/* Returns its door, or exits with the reason. It ends after its last client, or in some seconds if none comes. */
int collector_start(const char *directory);
