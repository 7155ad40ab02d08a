/* An operator's inputs, one for each of its arguments, packed into the text of a note. The bytes are stored: add kinds
 * at the end, and never renumber them. A reader trusts none of them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    LIMIT_INPUT_BYTES = 1024, /* of one operator. The inputs that do not fit are left out */
    LIMIT_DIMENSIONS = 16,    /* a tensor with more is INPUT_OTHER */
    LIMIT_LIST_ITEMS = 30,    /* of a longer list only the length is kept, as torch.profiler does */
};

enum input_kind {
    INPUT_OTHER, /* None, an undefined tensor, a string, or anything else */
    INPUT_TENSOR,
    INPUT_INTEGER,
    INPUT_BOOLEAN,
    INPUT_REAL,
    INPUT_NUMBERS, /* a list of the three above */
    INPUT_TENSORS,
};

/* As c10::DeviceType numbers them. */
enum {
    DEVICE_TYPE_CPU = 0,
    DEVICE_TYPE_CUDA = 1,
    DEVICE_TYPE_UNKNOWN = 255 /* in an imported trace */
};

enum {
    STRIDE_UNKNOWN = -1 /* the same, if it is an old one */
};

struct input_reader {
    const uint8_t *next, *end;
};

struct operator_input {
    enum input_kind kind;
    uint8_t dtype;       /* a c10::ScalarType: see dtypes.h */
    uint8_t device_type; /* a c10::DeviceType */
    uint32_t count;      /* of a tensor's dimensions, or of a list's items */
    int64_t integer;     /* or a boolean */
    double real;
    struct input_reader items; /* of a list: all of them, or none */
    int64_t sizes[LIMIT_DIMENSIONS], strides[LIMIT_DIMENSIONS];
};

static inline struct input_reader input_reader_of(const void *bytes, size_t length)
{
    return (struct input_reader){bytes, length ? (const uint8_t *)bytes + length : bytes};
}

/* Returns false after the last input, or the last that is sound. */
bool input_read(struct input_reader *reader, struct operator_input *input);

/* Begin with input_writer_begin(): the bytes need no clearing. */
struct input_writer {
    size_t length, list_start;
    bool is_full;
    uint8_t bytes[LIMIT_INPUT_BYTES];
};

static inline void input_writer_begin(struct input_writer *writer)
{
    writer->length = writer->list_start = 0;
    writer->is_full = false;
}

void input_write_other(struct input_writer *writer);
void input_write_integer(struct input_writer *writer, int64_t value);
void input_write_boolean(struct input_writer *writer, bool value);
void input_write_real(struct input_writer *writer, double value);
/* `strides` may be NULL for a contiguous one. */
void input_write_tensor(struct input_writer *writer, uint8_t dtype, uint8_t device_type, size_t dimensions,
                        const int64_t *sizes, const int64_t *strides);

/* Between the two go all `count` items, or none. Lists do not nest. */
void input_begin_list(struct input_writer *writer, enum input_kind kind, size_t count);
void input_end_list(struct input_writer *writer);

/* Writes what tells one row of a table of operators from another: the sizes and dtypes of tensors, and the kinds of the
 * other inputs. */
void input_write_shapes(struct input_writer *writer, struct input_reader inputs);
