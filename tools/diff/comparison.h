/* What changed between two jobs, or two stretches of one, beyond noise. docs/reference/diff.md gives the reasoning. */
#pragma once

#include <stdio.h>

#include "tools/diff/operators.h"
#include "tools/diff/sample.h"

enum verdict {
    VERDICT_UNCHANGED,
    VERDICT_SLOWER,
    VERDICT_FASTER,
    VERDICT_UNKNOWN /* too few steps, or a change that may be the job's, the machine's or chance */
};

extern const char *const VERDICT_NAMES[];

/* As a share of a step. */
static const double LEAST_CHANGE = 0.01;

/* How much longer the same work took the second time. */
struct pace {
    double factor; /* what is allowed for: what unchanged work took, as far as the machine is shown to explain it */
    double least, most; /* what the machine may have done, shown or not. No change within that is real */
    double unchanged;   /* what unchanged work took, as far as the machine may explain it */
    double spread;      /* how far, as a share, unchanged work may stray from that */
};

struct tolerance {
    double drift;  /* the share by which the user says that the machine's speed may differ, or NAN to go by the runs */
    double change; /* past this share of a step, a change with no explanation is not called unchanged */
};

/* Per step. */
struct change {
    const struct item *item; /* NULL for the step and its phases */
    double before_ns, after_ns;
    double excess_ns; /* the difference, less what the machine's pace explains */
    double noise_ns;  /* the excess that chance may give */
    bool is_real;
};

typedef ARRAY(struct change) changes;

struct comparison {
    struct sample before, after;
    const struct rank *rank; /* of `after`: the only one compared, since its work changed and its peers' did not */
    struct tolerance tolerance;
    struct pace host, gpu;
    double expected_step_ns; /* the earlier step, at the later pace */
    double edited_ns; /* the excess of the frames that an edit may have touched: the user's, and those that changed */
    enum verdict verdict;
    bool has_too_few_steps;
    double unexplained_ns; /* the step's excess, if that is past the tolerance and neither real nor the machine's */
    struct change step, phases[PHASE_COUNT];
    changes functions, kernels; /* the real ones first, each group by size */
    changes layers;             /* the same. Their time is that of functions or kernels again */
    struct operator_changes operators;
    const struct change *cause; /* the one that does most for the verdict, or NULL */
    /* The comparison if the gain of unchanged code was the machine's doing, where that shows a slowdown with a cause
     * that this one misses or understates. Otherwise NULL. */
    const struct comparison *masked;
};

struct comparison *comparison_new(const struct job *before, const struct job *after, struct tolerance tolerance);

/* change.c. `item` is NULL for the step and its phases. */
struct change change_judge(const struct comparison *all, const struct item *item, struct estimate before,
                           struct estimate after, struct pace pace);

/* layers.c. Fills `layers`, once the step has been compared. */
void layers_compare(struct comparison *all);

/* pace.c. The first also fills in the swings. `drift` is as in struct tolerance. */
struct pace pace_of_host(struct sample *before, struct sample *after, double drift);
struct pace pace_of_gpu(const struct sample *before, const struct sample *after, double drift);

/* How much longer steps took for want of a core. */
double crowding_ratio(const struct sample *before, const struct sample *after);

/* How much longer the collector's probe took, or NAN if the runs do not both show it. */
double probe_ratio(const struct sample *before, const struct sample *after);
bool is_called_as_often(const struct sample *before, const struct item *old, const struct sample *after,
                        const struct item *new);
bool is_communication(const struct item *item);

static inline double comparison_percent(const struct comparison *comparison, double ns)
{
    return comparison->expected_step_ns > 0 ? 100 * ns / comparison->expected_step_ns : 0;
}

static inline double comparison_masked_percent(const struct comparison *comparison)
{
    return comparison->masked ? comparison_percent(comparison->masked, comparison->masked->step.excess_ns) : 0;
}

/* `top` is the most rows in a list; 0: all; negative: what suits the form. */
void comparison_write_text(const struct comparison *comparison, long top, FILE *out);
void comparison_write_json(const struct comparison *comparison, long top, FILE *out);
