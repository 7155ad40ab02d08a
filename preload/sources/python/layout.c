#include "preload/sources/python/layout.h"

#include "proto/fields.h"

struct python_layout layout;

static const struct python_layout LAYOUTS[] = {
#include "preload/sources/python/layouts.inc"
};

bool layout_choose(int minor, bool is_free_threaded)
{
    for (size_t i = 0; i < COUNT_OF(LAYOUTS); i++)
        if (LAYOUTS[i].minor == minor && LAYOUTS[i].is_free_threaded == is_free_threaded)
            layout = LAYOUTS[i];
    return layout.minor && layout.minor == minor;
}

bool layout_matches(const py_object *code_type)
{
    return int_at(code_type, layout.type_basic_size) == layout.code_size;
}

/* The list is replaced when it grows, and the old one is freed without regard to a thread that is not attached to
 * Python, as one that launches a kernel is not. So what was read counts only if the list is still the code's. */
static const void *bytecode_copy(const py_object *code, int number)
{
    void *const *field = (void *const *)((const char *)code + layout.code_copies);
    for (const char *list = __atomic_load_n(field, __ATOMIC_ACQUIRE), *earlier;;) {
        const void *copy = __atomic_load_n((void *const *)(list + layout.copies_first) + number, __ATOMIC_ACQUIRE);
        earlier = list;
        list = __atomic_load_n(field, __ATOMIC_ACQUIRE);
        if (list == earlier)
            return copy;
    }
}

long frame_offset_in_copy(const py_frame *frame)
{
    int number = frame_copy_number(frame);
    return frame_offset_in(frame, number ? bytecode_copy(frame_code(frame), number) : NULL);
}

static long higher(long a, long b)
{
    return a > b ? a : b;
}

/* 3.9: pairs of steps in address and line, where the line applies from the new address on. */
static long line_from_steps(const uint8_t *table, size_t length, long line, long from, long to)
{
    long address = 0, highest = 0;
    for (size_t i = 0; i + 1 < length && (address += table[i]) <= to; i += 2) {
        highest = address > from && table[i] ? higher(highest, line) : highest;
        line += (int8_t)table[i + 1];
    }
    return higher(highest, line);
}

/* 3.10: the same pairs, but the line applies up to the new address, and -128 means no line. */
static long line_from_ranges(const uint8_t *table, size_t length, long line, long from, long to)
{
    long end = 0, highest = 0;
    for (size_t i = 0; i + 1 < length && end <= to; i += 2) {
        bool has_line = (int8_t)table[i + 1] != -128;
        line += has_line ? (int8_t)table[i + 1] : 0;
        end += table[i];
        highest = end > from && has_line && table[i] ? higher(highest, line) : highest;
    }
    return highest;
}

static long signed_varint_at(const uint8_t *table, size_t length, size_t i)
{
    unsigned long value = 0;
    for (unsigned shift = 0; i < length && shift < 36; shift += 6) {
        value |= (unsigned long)(table[i] & 63) << shift;
        if (!(table[i++] & 64))
            break;
    }
    return value & 1 ? -(long)(value >> 1) : (long)(value >> 1);
}

/* From 3.11: entries whose first byte alone has its top bit set, and holds a form and a count of instructions. */
static long line_from_locations(const uint8_t *table, size_t length, long line, long from, long to)
{
    enum {
        ONE_LINE = 10,
        NO_COLUMNS = 13,
        LONG_FORM = 14,
        NO_LOCATION = 15
    };
    long end = 0, highest = 0;
    for (size_t i = 0; i < length && end <= to; i++) {
        if (!(table[i] & 0x80))
            continue;
        int form = table[i] >> 3 & 15;
        if (form == NO_COLUMNS || form == LONG_FORM)
            line += signed_varint_at(table, length, i + 1);
        else if (form >= ONE_LINE && form < NO_COLUMNS)
            line += form - ONE_LINE;
        end += 2 * ((table[i] & 7) + 1);
        highest = end > from && form != NO_LOCATION ? higher(highest, line) : highest;
    }
    return highest;
}

uint32_t line_table_highest(const uint8_t *table, size_t length, int first_line, long from, long to)
{
    long line = to < 0                                   ? first_line
                : layout.line_table == LINE_TABLE_STEPS  ? line_from_steps(table, length, first_line, from, to)
                : layout.line_table == LINE_TABLE_RANGES ? line_from_ranges(table, length, first_line, from, to)
                                                         : line_from_locations(table, length, first_line, from, to);
    return line > 0 && line <= INT32_MAX ? (uint32_t)line : 0;
}

uint32_t line_table_lookup(const uint8_t *table, size_t length, int first_line, long offset)
{
    return line_table_highest(table, length, first_line, offset, offset);
}
