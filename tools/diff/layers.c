/* The forward passes of layers. Like layers are one row, unless a few of them make most of its change. */
#include <math.h>

#include "tools/analysis/layer_patterns.h"
#include "tools/diff/comparison.h"
#include "tools/text/terminal.h"

/* A layer has a row of its own if it has changed so many times as much as the median of its like. */
static const double APART_RATIO = 4;

struct layer_pair {
    struct layer_identity is;
    const struct item *old, *new; /* either may be NULL */
    struct change change;
};

typedef ARRAY(struct layer_pair) layer_pairs;

static int compare_pairs(const void *a, const void *b)
{
    return layer_patterns_compare(&((const struct layer_pair *)a)->is, &((const struct layer_pair *)b)->is);
}

static void add_pair(layer_pairs *pairs, const struct item *old, const struct item *new)
{
    const struct symbol *symbol = (new ? new : old)->symbol;
    *ARRAY_PUSH(pairs) = (struct layer_pair){{symbol->text, symbol->module, symbol->file, NULL}, old, new, {0}};
}

static layer_pairs pairs_of(const struct comparison *all, enum item_kind kind)
{
    layer_pairs pairs = {0};
    for (const struct item *new = all->after.items; new; new = new->hh.next)
        if (new->kind == kind)
            add_pair(&pairs, sample_find(&all->before, new), new);
    for (const struct item *old = all->before.items; old; old = old->hh.next)
        if (old->kind == kind && !sample_find(&all->after, old))
            add_pair(&pairs, old, NULL);
    ARRAY(struct layer_identity *) identities = {0};
    ARRAY_EACH (pair, &pairs)
        *ARRAY_PUSH(&identities) = &pair->is;
    layer_patterns_find(identities.items, identities.count);
    ARRAY_FREE(&identities);
    ARRAY_SORT(&pairs, compare_pairs);
    return pairs;
}

static void add_item(struct item *sum, const struct item *part)
{
    for (size_t block = 0; part && block < BLOCKS; block++)
        sum->ns[block] += part->ns[block];
}

static struct change judge(const struct comparison *all, enum item_kind kind, const struct layer_pair *pairs,
                           size_t count)
{
    struct item *old = (struct item *)phrase_keep(allocate(1, sizeof *old)),
                *new = (struct item *)phrase_keep(allocate(1, sizeof *new));
    for (size_t i = 0; i < count; i++) {
        add_item(old, pairs[i].old);
        add_item(new, pairs[i].new);
    }
    struct item *shown = blocks_sum(new->ns) > 0 ? new : old;
    old->kind = new->kind = kind;
    shown->symbol = (pairs->new ? pairs->new : pairs->old)->symbol;
    shown->name = count > 1 ? pairs->is.pattern : pairs->is.path;
    shown->count = count;
    return change_judge(all, shown, sample_estimate(&all->before, old), sample_estimate(&all->after, new),
                        item_is_on_gpu(shown) ? all->gpu : all->host);
}

static int compare_sizes(const void *first, const void *second)
{
    const struct layer_pair *a = first, *b = second;
    return COMPARE(fabs(b->change.excess_ns), fabs(a->change.excess_ns));
}

static void compare_like(struct comparison *all, enum item_kind kind, struct layer_pair *pairs, size_t count)
{
    struct change whole = judge(all, kind, pairs, count);
    for (size_t i = 0; i < count; i++)
        pairs[i].change = judge(all, kind, &pairs[i], 1);
    qsort(pairs, count, sizeof *pairs, compare_sizes);
    double usual_ns = fabs(pairs[count / 2].change.excess_ns), apart_ns = 0;
    size_t apart = 0;
    for (; fabs(pairs[apart].change.excess_ns) > APART_RATIO * usual_ns; apart++)
        apart_ns += fabs(pairs[apart].change.excess_ns);
    if (apart_ns < fabs(whole.excess_ns) / 2 || (whole.is_real && !pairs->change.is_real))
        apart = 0;
    for (size_t i = 0; i < apart; i++)
        *ARRAY_PUSH(&all->layers) = pairs[i].change;
    *ARRAY_PUSH(&all->layers) = judge(all, kind, pairs + apart, count - apart);
}

static bool keeps_gpu_busy(const struct sample *sample)
{
    return sample->gpu_busy_ns > blocks_sum(sample->step_ns) / 2;
}

void layers_compare(struct comparison *all)
{
    bool has_gpu = all->before.gpu_busy_ns > 0 && all->after.gpu_busy_ns > 0;
    enum item_kind kind =
        has_gpu && (keeps_gpu_busy(&all->before) || keeps_gpu_busy(&all->after)) ? ITEM_LAYER_GPU : ITEM_LAYER;
    layer_pairs pairs = pairs_of(all, kind);
    /* A run that knows no layers, as an imported one, has not lost them. */
    bool has_old = false, has_new = false;
    ARRAY_EACH (pair, &pairs) {
        has_old |= pair->old != NULL;
        has_new |= pair->new != NULL;
    }
    for (size_t first = 0, end = 0; has_old && has_new && first < pairs.count; first = end) {
        while (end < pairs.count && compare_pairs(&pairs.items[first], &pairs.items[end]) == 0)
            end++;
        compare_like(all, kind, pairs.items + first, end - first);
    }
    ARRAY_FREE(&pairs);
}
