/* Keeping deep steps out of all that is said of step times. */
#pragma once

#include "tools/analysis/job.h"

/* Once the collectives have been matched. */
void job_set_deep_steps_aside(struct job *job);
