/* From time on the thread that runs the steps to its source. Amounts are by branch, and per step. */
#pragma once

#include "tools/findings/blame.h"
#include "tools/findings/call_tree.h"

/* The line with the most of them. If that waits for its loader's workers or for another thread or process, the line
 * there. */
struct blame follow_to_source(const struct call_tree *tree, const struct rank *rank, struct step_range steps,
                              const double *amounts);

/* For a thread that sleeps all over its code: the line of another, which holds the GIL meanwhile. `times` are those of
 * all threads. It has no function if there is none, or if the rank has no GIL. */
struct blame follow_to_gil_holder(const struct call_tree *tree, const struct rank *rank, const double *times,
                                  double asleep_ns);
