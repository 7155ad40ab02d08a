/* The blocks of tensor memory that are alive at a point of a trace, each in a slot as a recording has them. */
#pragma once

#include <uthash.h>

#include "collector/support/array.h"
#include "proto/record.h"
#include "tools/import/event.h"

struct block_table {
    struct live_block *by_address;
    ARRAY(struct live_block *) slots, unused;
    uint32_t spare_version;
};

/* Fills in the numbers of the event's NOTE_BLOCK, with a version of 0 if it needs none. Returns false if there is no
 * room for its block. */
bool block_table_apply(struct block_table *table, const struct trace_event *event, uint64_t args[BLOCK_ARG_COUNT]);
void block_table_free(struct block_table *table);
