/* The distinct lists of inputs of a trace's operators, packed as a recording has them. */
#pragma once

#include <uthash.h>

#include "collector/support/array.h"
#include "proto/operator_inputs.h"
#include "tools/import/reader.h"

struct input_table {
    ARRAY(struct packed_inputs *) all;
    struct packed_inputs *by_bytes;
    size_t bytes;
    uint64_t turned_away;
};

/* Returns a number from 1 for the inputs in an event's fields, or 0 if it has none or the table is full. */
uint32_t input_table_add(struct input_table *table, const struct field *fields);
struct input_reader input_table_get(const struct input_table *table, uint32_t number);
void input_table_free(struct input_table *table);
