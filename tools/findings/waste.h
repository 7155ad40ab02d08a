/* Costs that no activity's name gives away: the lines of `other`, and what only looks like goodput. */
#pragma once

#include "tools/findings/costs.h"

enum waste_kind {
    WASTE_OTHER_CODE,
    WASTE_WAITING,      /* a line that sleeps or waits, in any of those activities */
    WASTE_LIBRARY,      /* inside the model, which is made of operators: the standard library, or a known habit */
    WASTE_HOOK,         /* of the user's, on a module or a gradient */
    WASTE_EXTRA_WORK,   /* a line inside the model that is costly only every so many steps */
    WASTE_BESIDE_MODEL, /* user code that takes most of a rollout or an evaluation, and runs no model */
    WASTE_GIL,          /* another thread holds it */
};

struct waste {
    struct cost cost;
    enum activity activity;
    enum waste_kind kind;
};

typedef ARRAY(struct waste) waste_list;

waste_list waste_of(const struct subject *subject);
