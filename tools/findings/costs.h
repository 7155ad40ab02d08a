/* From one activity of the account to its costs: each has a shape over the steps, and lies on branches of the call
 * tree.
 */
#pragma once

#include "tools/findings/contrast.h"
#include "tools/findings/overhead.h"

/* An activity's time in a subject's steps, by the part of its series and by branch. */
struct breakdown {
    const struct subject *subject;
    const struct call_tree *tree;
    struct patterns patterns;
    double *parts_ns[PATTERN_COUNT], *all_ns;
};

/* Frees the series, which is the activity's. `shares` says how much of a branch belongs to it, by the branch's own
 * activity. */
struct breakdown breakdown_of(const struct subject *subject, const struct call_tree *tree,
                              const double shares[ACTIVITY_COUNT], struct series series);
void breakdown_free(struct breakdown *breakdown);

struct cost {
    struct pattern pattern;
    struct step_range steps; /* that the next two are means over */
    double ns, step_ns;      /* a step here has its evaluation too */
    double height_ns;        /* what it adds to a step that has it; if it grows, to the last */
    struct blame blame;
};

typedef ARRAY(struct cost) cost_list;

/* Whether it takes `share` of its steps, and is too large for an accident of a short run or a busy machine. It
 * may stop mattering once its line is known. */
bool cost_matters(const struct subject *subject, const struct cost *cost, double share);

/* What the branches that have any of `members` cost, with the shape of their largest part and their main line. */
struct cost cost_of_branches(const struct breakdown *breakdown, const double *members);

/* The costs of a whole activity that matter: one, or one for each part that has a line of its own. Reads the call tree
 * only if there is any. Frees the series. */
cost_list costs_of_activity(const struct subject *subject, enum activity activity, struct series series, double share);

/* Adds a candidate with the cost's shape, line and advice. Its evidence begins with the cost, or is that. */
struct finding *finding_add_cost(findings *candidates, const struct subject *subject, const struct cost *cost);

/* The selected ranks that lose most to some activities, and a typical amount. The first may be a straggler, which is
 * told as that, and the second then stands for the rest. It is NULL if there is only one. */
struct suspects {
    const struct rank *ranks[2];
    double ns[2];
};

struct suspects suspects_of(const struct job *job, unsigned activity_bits);

/* "52 ms/step", "1.5 s each time", "up to 40 ms/step by now" */
const char *cost_text(const struct cost *cost);

/* "39 % of the steps' time" */
const char *cost_share_text(const struct cost *cost);
