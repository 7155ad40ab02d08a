/* How a cost lies over the steps. A mean over unlike steps says little, so a series is taken apart: into the spikes of
 * single steps, one change of its level, and what is always there. Places count from the series' first step. */
#pragma once

#include "tools/analysis/series.h"

enum shape {
    SHAPE_UNKNOWN,
    SHAPE_STEADY,
    SHAPE_SINCE,
    SHAPE_EPISODE,
    SHAPE_PERIODIC,
    SHAPE_GROWING,
    SHAPE_ONCE, /* or two or three times, at no regular distance */
};

/* NULL for SHAPE_UNKNOWN. */
const char *shape_name(enum shape shape);

/* One part of a series. */
struct pattern {
    enum shape shape;  /* SHAPE_UNKNOWN: there is no such part */
    size_t first, end; /* 0 and the series' length, unless it was seen to begin or to end */
    size_t period;
    size_t hits;   /* how many spikes it is made of; 0 for a level */
    double base;   /* a step without it */
    double height; /* what it adds to a step that has it; if it grows, to the last */
    double total;  /* what it adds to all of them */
};

/* The spikes come in two classes, since one huge step must not hide many that are merely large. */
enum pattern_part {
    PATTERN_STEADY,
    PATTERN_CHANGE,
    PATTERN_SECOND_CHANGE,
    PATTERN_HIGH_SPIKES,
    PATTERN_LOW_SPIKES,
    PATTERN_COUNT
};

struct spike {
    size_t first, end;
    double value, sum_before; /* what it adds to each of its steps, and what the earlier ones of its class add in all */
};

typedef ARRAY(struct spike) spike_list;

struct patterns {
    struct pattern parts[PATTERN_COUNT];
    spike_list spikes[2]; /* by class, in order */
};

/* `least` is the smallest rise that matters. It takes time by the piece. */
struct patterns series_patterns(const struct series *series, double least);
/* The same, but the level may change twice, as when it has two episodes. */
struct patterns series_patterns_in_full(const struct series *series, double least);
void patterns_free(struct patterns *patterns);

/* What one part adds to the steps from `first` up to `end`, in all. */
double patterns_sum(const struct patterns *patterns, enum pattern_part part, size_t first, size_t end);

/* The part with the largest total. */
struct pattern series_pattern(const struct series *series, double least);

/* A change of level that is clear of the series' spread: since, episode or growing. Spikes count as they are. */
struct pattern series_change(const struct series *series, double least);
