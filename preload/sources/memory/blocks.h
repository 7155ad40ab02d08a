/* The blocks of tensor memory that are alive, sampled by size, in a table of LIMIT_BLOCKS slots. Any thread may call
 * these, also under an allocator's lock: they take only a leaf lock of their own, and leave errno alone. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* `allocated` is as BLOCK_ARG_ALLOCATED. */
void blocks_add(const void *address, size_t bytes, uint32_t pool, uint64_t allocated);
void blocks_remove(const void *address, uint64_t allocated);

/* For a new recording. The blocks are told again, without the places that made them. */
void blocks_restate(void);
