/* What changed between two jobs, or two stretches of one, beyond noise. docs/diff.md gives the reasoning. */
#pragma once

#include <stdio.h>

#include "tools/diff/sample.h"

enum verdict {
    VERDICT_UNCHANGED,
    VERDICT_SLOWER,
    VERDICT_FASTER,
    VERDICT_UNKNOWN /* too few steps */
};

extern const char *const VERDICT_NAMES[];

/* How much longer the same work took the second time. */
struct pace {
    double factor;
    double spread; /* how far, as a share, unchanged work may stray from that */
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
    struct pace host, gpu;
    double expected_step_ns; /* the earlier step, at the later pace */
    double edited_ns; /* the excess of the frames that an edit may have touched: the user's, and those that changed */
    enum verdict verdict;
    struct change step, phases[PHASE_COUNT];
    changes functions, kernels; /* the real ones first, each group by size */
    const struct change *cause; /* the one that does most for the verdict, or NULL */
};

/* The machine is taken to differ in speed by a share of `most_drift` at most. */
struct comparison *comparison_new(const struct job *before, const struct job *after, double most_drift);

/* pace.c. The first also fills in the swings. */
struct pace pace_of_host(struct sample *before, struct sample *after, double most_drift);
struct pace pace_of_gpu(const struct sample *before, const struct sample *after, double most_drift);
bool is_called_as_often(const struct sample *before, const struct item *old, const struct sample *after,
                        const struct item *new);
bool is_communication(const struct item *item);

static inline double comparison_percent(const struct comparison *comparison, double ns)
{
    return comparison->expected_step_ns > 0 ? 100 * ns / comparison->expected_step_ns : 0;
}

/* `top` is the most rows in a list; 0: all; negative: what suits the form. */
void comparison_write_text(const struct comparison *comparison, long top, FILE *out);
void comparison_write_json(const struct comparison *comparison, long top, FILE *out);
