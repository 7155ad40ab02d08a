#include "tools/analysis/layer_patterns.h"

#include <ctype.h>
#include <uthash.h>

#include "collector/support/array.h"
#include "collector/support/text.h"
#include "tools/text/terminal.h"

/* Two Linears in a Sequential with an activation between them are no repetition, and nor are conv1 to conv3. */
enum {
    FEWEST_AMONG_OTHERS = 3,
    FEWEST_WITH_STEM = 5,
    TITLE_WIDTH = 48
};

/* A layer, or a list of them that is never called itself. */
struct part {
    struct part *parent;
    const char *word;       /* the last of its path */
    const char *class_name; /* empty if it was not called */
    size_t numbered_children;
    struct family *family; /* if its word ends in a number */
    const char *pattern;
    UT_hash_handle hh;
    char key[];
};

/* The children of one part that have one class, and one stem before their numbers. */
struct family {
    size_t count;
    UT_hash_handle hh;
    char key[];
};

static struct part *part_at(struct part **table, const char *model, const char *path, size_t length)
{
    char *key = text_format("%zu %s%.*s", strlen(model), model, (int)length, path);
    size_t size = strlen(key);
    struct part *part;
    HASH_FIND(hh, *table, key, size, part);
    if (!part) {
        const char *dot = memrchr(path, '.', length);
        struct part *parent = length ? part_at(table, model, path, dot ? (size_t)(dot - path) : 0) : NULL;
        part = allocate(1, sizeof *part + size + 1);
        HASH_ADD_KEYPTR(hh, *table, memcpy(part->key, key, size), size, part);
        part->parent = parent;
        part->word = part->key + size - length + (dot ? dot + 1 - path : 0);
        part->class_name = "";
    }
    free(key);
    return part;
}

static size_t stem_length(const char *word)
{
    size_t length = strlen(word);
    while (length && isdigit((unsigned char)word[length - 1]))
        length--;
    return length;
}

static void join_family(struct family **table, struct part *part)
{
    size_t stem = stem_length(part->word);
    if (!part->parent || !part->word[stem])
        return;
    part->parent->numbered_children += !stem;
    char *key = text_format("%p %.*s.%s", (void *)part->parent, (int)stem, part->word, part->class_name);
    size_t size = strlen(key);
    HASH_FIND(hh, *table, key, size, part->family);
    if (!part->family) {
        part->family = allocate(1, sizeof *part->family + size);
        HASH_ADD_KEYPTR(hh, *table, memcpy(part->family->key, key, size), size, part->family);
    }
    part->family->count++;
    free(key);
}

static bool is_repeated(const struct part *part)
{
    size_t count = part->family ? part->family->count : 0;
    if (stem_length(part->word))
        return count >= FEWEST_WITH_STEM;
    return count >= FEWEST_AMONG_OTHERS || (count > 1 && count == part->parent->numbered_children);
}

static const char *pattern_of(const struct part *part)
{
    if (!part->parent)
        return "";
    const char *above = part->parent->pattern, *dot = above[0] ? "." : "";
    return is_repeated(part) ? phrase("%s%s%.*s*", above, dot, (int)stem_length(part->word), part->word)
                             : phrase("%s%s%s", above, dot, part->word);
}

void layer_patterns_find(struct layer_identity *const *layers, size_t count)
{
    struct part *parts = NULL, *part;
    struct family *families = NULL, *family;
    for (size_t i = 0; i < count; i++)
        part_at(&parts, layers[i]->model, layers[i]->path, strlen(layers[i]->path))->class_name = layers[i]->class_name;
    for (part = parts; part; part = part->hh.next)
        join_family(&families, part);
    for (part = parts; part; part = part->hh.next) /* parents were added first */
        part->pattern = pattern_of(part);
    for (size_t i = 0; i < count; i++)
        layers[i]->pattern = part_at(&parts, layers[i]->model, layers[i]->path, strlen(layers[i]->path))->pattern;

    part = parts;
    HASH_CLEAR(hh, parts);
    for (struct part *next; part; part = next) {
        next = part->hh.next;
        free(part);
    }
    family = families;
    HASH_CLEAR(hh, families);
    for (struct family *next; family; family = next) {
        next = family->hh.next;
        free(family);
    }
}

int layer_patterns_compare(const struct layer_identity *a, const struct layer_identity *b)
{
    int order = strcmp(a->model, b->model);
    order = order ? order : strcmp(a->pattern, b->pattern);
    return order ? order : strcmp(a->class_name, b->class_name);
}

bool layer_path_is_within(const char *path, const char *outer)
{
    size_t length = strlen(outer);
    return !length || (strncmp(path, outer, length) == 0 && (!path[length] || path[length] == '.'));
}

const char *layer_title(const struct layer_identity *layer, size_t count, bool names_model)
{
    const char *path = count > 1 ? layer->pattern : layer->path, *model = phrase_shortened(layer->model, TITLE_WIDTH);
    if (!path[0])
        return phrase("%s itself", model);
    return phrase("%s%s%s (%s%s)", names_model ? model : "", names_model ? ": " : "",
                  phrase_shortened(path, 2 * TITLE_WIDTH), count > 1 ? phrase("%zu x ", count) : "",
                  phrase_shortened(layer->class_name, TITLE_WIDTH));
}
