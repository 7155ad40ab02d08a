/* What a trace says about collectives, in the terms of NOTE_NCCL. */
#pragma once

#include "tools/import/event.h"
#include "tools/import/reader.h"

/* The number of a collective by any of torch's spellings, such as "allreduce" or "nccl:_all_gather_base"; else 0. */
uint8_t nccl_collective_of(const char *spelling);

const char *nccl_collective_name(uint8_t collective);

/* Sets the collective, the group and the bytes, if the fields name a collective. */
void nccl_describe_kernel(const struct field *fields, struct trace_event *kernel);
