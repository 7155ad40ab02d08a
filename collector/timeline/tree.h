/* A call tree of bounded size. Nodes are known by their index, and a parent's is below its children's. */
#pragma once

#include <stdint.h>

#include "collector/timeline/names.h"

enum {
    TREE_ROOT = 0,
    TREE_MAX_NODES = 1 << 16
};

struct node {
    uint64_t key;
    uint64_t calls, self_ns, gpu_idle_ns;
    struct name *name;
    uint32_t parent;
    uint16_t line;
    uint8_t phase;
};

struct tree {
    ARRAY(struct node) nodes;
    uint16_t *slots; /* open addressing; 0 is free, since the root is nobody's child */
    uint32_t slot_mask;
    uint32_t generation; /* an index from an earlier one means nothing */
};

/* Also sets up a zeroed tree. */
void tree_clear(struct tree *tree);
void tree_free(struct tree *tree);

uint32_t tree_add(struct tree *tree, uint32_t parent, struct name *name, uint16_t line, uint8_t phase);

static inline uint64_t tree_key(uint32_t parent, const struct name *name, uint16_t line)
{
    return (uint64_t)name->id << 32 | parent << 16 | line;
}

static inline uint32_t tree_first_slot(const struct tree *tree, uint64_t key)
{
    return (uint32_t)(key * UINT64_C(0x9e3779b97f4a7c15) >> 44) & tree->slot_mask;
}

/* Finds or adds a child. When the tree is full, the parent stands for it. */
static inline uint32_t tree_child(struct tree *tree, uint32_t parent, struct name *name, uint16_t line, uint8_t phase)
{
    uint64_t key = tree_key(parent, name, line);
    for (uint32_t slot = tree_first_slot(tree, key), node; (node = tree->slots[slot]);
         slot = (slot + 1) & tree->slot_mask)
        if (__builtin_expect(tree->nodes.items[node].key == key, 1))
            return node;
    return tree_add(tree, parent, name, line, phase);
}

static inline bool tree_is_crowded(const struct tree *tree)
{
    return tree->nodes.count > TREE_MAX_NODES * 3 / 4;
}
