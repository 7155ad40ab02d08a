/* What makes a job slow, hung or dead. */
#pragma once

#include "tools/findings/finding.h"

/* Most costly first. The list and all that it holds last until phrases_free(), and point into the job. */
findings job_findings(const struct job *job);

const char *finding_kind_name(enum finding_kind kind);

/* Writes an object. */
void finding_write_evidence(yajl_gen json, const char *key, const struct finding *finding);
/* Those of its kind alone, into the open object. */
void finding_write_keys(yajl_gen json, const struct finding *finding);

/* doubt.c: for a job with no finding, what to say in place of "No fault found". NULL if that is true. */
const char *verdict_in_doubt(const struct job *job, double step_ns);
