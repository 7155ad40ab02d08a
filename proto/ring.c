#include "proto/ring.h"

enum {
    PAGE_BYTES = 4096
};

_Static_assert(sizeof(struct shared_header) <= PAGE_BYTES, "the header has one page");
_Static_assert(sizeof(struct ring) == 2048, "two rings share a page, and no cache line");
_Static_assert(2 + 1 + LIMIT_RECORD_ARGS + LIMIT_NAME_BYTES / 8 <= BLOCK_WORDS, "any record fits in a block");

static size_t rings_size(const struct shared_memory *memory)
{
    return ((size_t)memory->max_rings * sizeof(struct ring) + PAGE_BYTES - 1) / PAGE_BYTES * PAGE_BYTES;
}

static size_t blocks_size(const struct shared_memory *memory)
{
    return (size_t)memory->max_blocks * BLOCK_WORDS * sizeof(uint64_t);
}

size_t shared_memory_size(const struct shared_memory *memory)
{
    return PAGE_BYTES + rings_size(memory) + blocks_size(memory) + memory->name_capacity;
}

void shared_memory_place(struct shared_memory *memory, void *base)
{
    uint8_t *rings = (uint8_t *)base + PAGE_BYTES;
    uint8_t *blocks = rings + rings_size(memory);
    memory->header = base;
    memory->rings = (struct ring *)rings;
    memory->blocks = (uint64_t *)blocks;
    memory->names = blocks + blocks_size(memory);
}
