#pragma once

#include "preload/nvtx/abi.h"
#include "preload/writer.h"

/* Writes NOTE_NCCL if the attributes of a range in NCCL's domain describe a transfer. */
void nccl_record_payload(struct writer *writer, const struct nvtx_attributes *attributes);
