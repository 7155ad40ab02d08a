/* Keeping an export small enough for the Perfetto UI to open. */
#pragma once

#include "tools/analysis/job.h"

struct export_plan {
    bool folds;   /* each import and each compilation is one slice, with nothing inside */
    bool narrows; /* the job's selection has been narrowed to some of its steps */
};

/* A small run is exported whole. Steps that the user chose are left as they are. */
struct export_plan export_plan_for(struct job *job);
