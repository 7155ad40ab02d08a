/* Keeping an export small enough for the tool that opens it. */
#pragma once

#include "tools/export/export.h"

/* Narrows the job's selection where it must. A small run is exported whole, and steps that the user chose are left as
 * they are. */
struct export_plan export_plan_for(struct job *job, const struct export_format *format);
