/* For the kinds that slow a job down without any one rank being to blame. Each has a cost on every rank, and is told
 * for the rank where that is highest. */
#pragma once

#include "tools/findings/blame.h"
#include "tools/findings/finding.h"

struct subject {
    const struct rank *rank;
    struct step_range steps;
    double step_ns;
    struct gpu_figures gpu;
    double gpu_steps; /* how many of the steps `gpu` is of */
};

/* Cost per step on a rank, or 0 if it is not worth telling. */
typedef double cost_function(const struct subject *subject);

/* Whether it is selected, and has steps enough to be judged. */
bool is_subject(const struct rank *rank);
struct subject subject_of(const struct rank *rank);

/* A host waits for a GPU that is not traced on whichever line next needs a result. */
bool may_wait_for_unseen_gpu(const struct process *process);

/* Adds a candidate for each selected rank that has a cost. */
void overhead_detect(const struct job *job, findings *candidates, cost_function *cost);

static inline double steps_in(const struct subject *subject)
{
    return (double)step_count(subject->steps);
}

/* Of the subject's steps. The caller frees it. */
struct series gpu_series(const struct subject *subject, double (*value_of)(const struct gpu_figures *gpu));

double usual_gpu_cost(const struct subject *subject, double (*value_of)(const struct gpu_figures *gpu));
double sync_cost(const struct subject *subject);

/* Idle time that is not the doing of the loader, the garbage collector or a checkpoint. */
double unexplained_idle_ns(const struct gpu_figures *gpu);

/* Whether a cost that rose in a pattern's steps has only been stretched, like all else, by losing its core. */
bool rise_is_machines(const struct subject *subject, struct pattern change, double before_ns, double during_ns);

/* The GPU's idle time while the host is on the line that syncs most, if no other line has more of it. A host that waits
 * there again and again can never get ahead, so all of that is the sync's doing. */
double idle_on_syncing_line_ns(const struct subject *subject);

/* Gives the finding the shape of a series, and narrows it and the subject to those steps. Frees the series. */
void overhead_find_onset(struct finding *finding, struct subject *subject, struct series series);

/* The line with the most of `measure`, as in cause_find(). */
struct blame overhead_find_line(const struct subject *subject, int measure);

/* Names that line in the finding, and the library's function below it. A host that is slow throughout has no line to
 * blame: if none has a quarter of the cost, the result has no function. */
struct blame overhead_blame_main_line(struct finding *finding, const struct subject *subject, int measure);

/* " on rank 2". Empty for NULL, and in a job of one rank. */
const char *on_rank_text(const struct job *job, const struct rank *rank);
