/* The kinds of arithmetic that a GPU has a peak speed for. */
#pragma once

/* Stored on disk: never renumber. */
enum precision {
    PRECISION_OTHER,
    PRECISION_FLOAT64,
    PRECISION_FLOAT32,
    PRECISION_FLOAT16,
    PRECISION_BFLOAT16,
    PRECISION_FLOAT8,
    PRECISION_COUNT
};

static inline const char *precision_name(enum precision precision)
{
    static const char *const NAMES[PRECISION_COUNT] = {"other", "float64", "float32", "float16", "bfloat16", "float8"};
    return NAMES[precision];
}
