/* Which layers are alike: those of one class in one model whose paths differ only in where they stand in a list. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct layer_identity {
    const char *path, *class_name, *model;
    const char *pattern; /* the path with a `*` for each such number, as "layers.*.mlp" */
};

/* Fills in the patterns, which are phrases. */
void layer_patterns_find(struct layer_identity *const *layers, size_t count);

/* An order in which like layers are neighbours, and equal. */
int layer_patterns_compare(const struct layer_identity *a, const struct layer_identity *b);

/* Whether a layer is the one at `outer`, or lies under it. */
bool layer_path_is_within(const char *path, const char *outer);

/* "layers.3.mlp (MLP)", or for several, "layers.*.mlp (31 x MLP)". It begins with the model, if that is asked for. */
const char *layer_title(const struct layer_identity *layer, size_t count, bool names_model);
