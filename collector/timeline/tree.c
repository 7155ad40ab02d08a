#include "collector/timeline/tree.h"

enum {
    FIRST_SLOT_COUNT = 256
};

static void index_node(struct tree *tree, uint32_t node)
{
    uint32_t slot = tree_first_slot(tree, tree->nodes.items[node].key);
    while (tree->slots[slot])
        slot = (slot + 1) & tree->slot_mask;
    tree->slots[slot] = (uint16_t)node;
}

static void rebuild_index(struct tree *tree, uint32_t slot_count)
{
    free(tree->slots);
    tree->slots = allocate(slot_count, sizeof *tree->slots);
    tree->slot_mask = slot_count - 1;
    for (uint32_t node = TREE_ROOT + 1; node < tree->nodes.count; node++)
        index_node(tree, node);
}

void tree_clear(struct tree *tree)
{
    ARRAY_FREE(&tree->nodes);
    ARRAY_EXTEND(&tree->nodes, TREE_ROOT + 1);
    rebuild_index(tree, FIRST_SLOT_COUNT);
    tree->generation++;
}

void tree_free(struct tree *tree)
{
    ARRAY_FREE(&tree->nodes);
    free(tree->slots);
}

uint32_t tree_add(struct tree *tree, uint32_t parent, struct name *name, uint16_t line, uint8_t phase)
{
    uint32_t node = (uint32_t)tree->nodes.count;
    if (node == TREE_MAX_NODES)
        return parent;
    *ARRAY_PUSH(&tree->nodes) = (struct node){
        .key = tree_key(parent, name, line), .name = name, .parent = parent, .line = line, .phase = phase};
    if (node * 4 > tree->slot_mask)
        rebuild_index(tree, (tree->slot_mask + 1) * 2);
    else
        index_node(tree, node);
    return node;
}
