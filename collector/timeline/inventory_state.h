/* The inside of an inventory. Its size has a bound, and does not depend on the number of steps. */
#pragma once

#include "collector/timeline/inventory.h"

struct layer;

enum {
    MAX_HOLDERS = 4096, /* lines in one pool, and as many layers */
    MAX_HISTORY = 16,
    KIND_COUNT = PB__MEMORY_KIND__MEMORY_DATA + 1,
    /* These stand first among a pool's holders. */
    HOLDER_NONE = 0,
    HOLDER_CROWDED = 1,
    FIRST_HOLDER = 2,
};

/* Either a line or a layer. It is hashed, so it has no padding. */
struct holder_key {
    const struct name *function, *caller;
    const struct layer *layer;
    uint16_t line, caller_line;
    uint32_t kind;
};

struct holder {
    struct holder_key key;
    uint16_t index;
    UT_hash_handle hh;
};

/* A pool at one time. Holders that came later had nothing. */
struct balance {
    uint64_t time_ns, bytes, reserved_bytes;
    int32_t step;
    ARRAY(uint64_t) held_bytes; /* by holder */
};

struct inventory_pool {
    struct balance now, peak, failure, step_end;
    struct balance history[MAX_HISTORY]; /* at the end of each `stride`th step */
    uint32_t history_count, stride;
    bool is_at_peak; /* `peak` is yet to be copied from `now`, which is put off until a block is freed */
    bool has_exact_total, has_failed;
    uint64_t sampled_bytes, capacity_bytes, requested_bytes, crowded_bytes;
    uint64_t allocated_ns; /* when it last gave a block */
    ARRAY(struct holder *) holders;
    struct holder *table;
    uint32_t line_count, layer_count;
};

/* Each block counts once for a line and once for a layer. */
struct inventory_block {
    uint64_t bytes;
    uint32_t version;
    uint16_t line_holder, layer_holder;
    uint8_t pool;
    bool is_known;
};

struct inventory {
    ARRAY(struct inventory_block) blocks; /* by slot */
    struct inventory_pool *pools[LIMIT_POOLS];
    uint64_t device_bytes, reserved_bytes; /* over all devices */
    struct module_search {
        uint32_t generation, node, end;
        bool is_found;
    } search;
};

static inline uint64_t balance_held(const struct balance *balance, size_t holder)
{
    return holder < balance->held_bytes.count ? balance->held_bytes.items[holder] : 0;
}

/* makers.c: the line that a thread's allocation belongs to, and what it is for. `line` is in the innermost frame. */
struct holder_key maker_of_block(struct timeline *timeline, const struct thread *thread, uint16_t line);
