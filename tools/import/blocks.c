#include "tools/import/blocks.h"

#include "proto/os/hash.h"

enum {
    /* It holds nothing, and carries a device's total where the block is not known. */
    SPARE_SLOT = LIMIT_BLOCKS - 1
};

struct live_block {
    uint64_t key[2]; /* its pool and its address */
    uint32_t slot, version;
    UT_hash_handle hh;
};

static struct live_block *take_slot(struct block_table *table)
{
    if (table->unused.count)
        return table->unused.items[--table->unused.count];
    if (table->slots.count == SPARE_SLOT)
        return NULL;
    struct live_block *block = allocate(1, sizeof *block);
    block->slot = (uint32_t)table->slots.count;
    return *ARRAY_PUSH(&table->slots) = block;
}

bool block_table_apply(struct block_table *table, const struct trace_event *event, uint64_t args[BLOCK_ARG_COUNT])
{
    const uint64_t key[2] = {event->device, event->block.address};
    bool is_taken = event->block.change > 0;
    struct live_block *block;
    unsigned hash = (unsigned)hash_bytes(key, sizeof key, 0);
    HASH_FIND_BYHASHVALUE(hh, table->by_address, key, sizeof key, hash, block);
    if (block && !is_taken) {
        HASH_DEL(table->by_address, block);
        *ARRAY_PUSH(&table->unused) = block;
    } else if (!block && is_taken && (block = take_slot(table))) {
        memcpy(block->key, key, sizeof key);
        HASH_ADD_BYHASHVALUE(hh, table->by_address, key, sizeof key, hash, block);
    }
    args[BLOCK_ARG_SLOT] = block ? block->slot : SPARE_SLOT;
    args[BLOCK_ARG_VERSION] = block ? ++block->version : event->block.allocated ? ++table->spare_version : 0;
    args[BLOCK_ARG_POOL] = event->device;
    args[BLOCK_ARG_BYTES] = block && is_taken ? (uint64_t)event->block.change : 0;
    args[BLOCK_ARG_ALLOCATED] = event->block.allocated;
    return block || !is_taken;
}

void block_table_free(struct block_table *table)
{
    HASH_CLEAR(hh, table->by_address);
    ARRAY_EACH (block, &table->slots)
        free(*block);
    ARRAY_FREE(&table->slots);
    ARRAY_FREE(&table->unused);
}
