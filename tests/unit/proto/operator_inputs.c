#include "proto/operator_inputs.h"

#include <string.h>

#include "proto/dtypes.h"
#include "tests/unit/unit.h"

static struct input_writer writer;
static struct operator_input input;

static struct input_reader written(void)
{
    return input_reader_of(writer.bytes, writer.length);
}

START_TEST(each_kind_is_read_as_it_was_written)
{
    input_writer_begin(&writer);
    input_write_tensor(&writer, DTYPE_BFLOAT16, DEVICE_TYPE_CUDA, 2, (int64_t[]){300, 5}, (int64_t[]){1, 300});
    input_write_tensor(&writer, DTYPE_INT64, DEVICE_TYPE_CPU, 3, (int64_t[]){4, 1, 2}, NULL);
    input_begin_list(&writer, INPUT_NUMBERS, 2);
    input_write_integer(&writer, INT64_MIN);
    input_write_boolean(&writer, true);
    input_end_list(&writer);
    input_write_real(&writer, -0.1);
    input_write_other(&writer);

    struct input_reader reader = written();
    ck_assert(input_read(&reader, &input) && input.dtype == DTYPE_BFLOAT16 && input.device_type == DEVICE_TYPE_CUDA);
    ck_assert(input.count == 2 && input.sizes[0] == 300 && input.strides[0] == 1 && input.strides[1] == 300);
    ck_assert(input_read(&reader, &input) && input.count == 3 && input.strides[0] == 2 && input.strides[2] == 1);
    ck_assert(input_read(&reader, &input) && input.kind == INPUT_NUMBERS && input.count == 2);
    struct input_reader items = input.items;
    ck_assert(input_read(&items, &input) && input.kind == INPUT_INTEGER && input.integer == INT64_MIN);
    ck_assert(input_read(&items, &input) && input.kind == INPUT_BOOLEAN && input.integer == 1);
    ck_assert(!input_read(&items, &input));
    ck_assert(input_read(&reader, &input) && input.kind == INPUT_REAL && input.real == -0.1);
    ck_assert(input_read(&reader, &input) && input.kind == INPUT_OTHER && !input_read(&reader, &input));
}

START_TEST(a_list_that_does_not_fit_keeps_its_length_and_leaves_room)
{
    int64_t sizes[LIMIT_DIMENSIONS];
    memset(sizes, 1, sizeof sizes);
    input_writer_begin(&writer);
    input_begin_list(&writer, INPUT_TENSORS, LIMIT_LIST_ITEMS);
    for (int i = 0; i < LIMIT_LIST_ITEMS; i++)
        input_write_tensor(&writer, DTYPE_FLOAT32, DEVICE_TYPE_CPU, LIMIT_DIMENSIONS, sizes, NULL);
    input_end_list(&writer);
    input_write_integer(&writer, 7);

    struct input_reader reader = written();
    ck_assert(input_read(&reader, &input) && input.count == LIMIT_LIST_ITEMS && input.items.next == input.items.end);
    ck_assert(input_read(&reader, &input) && input.integer == 7);
}

START_TEST(the_shapes_of_any_bytes_are_sound_and_their_own_shapes)
{
    struct random random = random_from(_i);
    for (int round = 0; round < 5000; round++) {
        uint8_t bytes[40];
        for (size_t i = 0; i < sizeof bytes; i++)
            bytes[i] = (uint8_t)random_below(&random, random_below(&random, 4) ? 7 : 256);
        struct input_writer again;
        input_writer_begin(&writer);
        input_writer_begin(&again);
        input_write_shapes(&writer, input_reader_of(bytes, random_below(&random, sizeof bytes)));
        input_write_shapes(&again, written());
        EXPECT(again.length == writer.length && memcmp(again.bytes, writer.bytes, writer.length) == 0);
    }
}

TEST_GROUP(operator_inputs)
{
    tcase_add_test(tests, each_kind_is_read_as_it_was_written);
    tcase_add_test(tests, a_list_that_does_not_fit_keeps_its_length_and_leaves_room);
    tcase_add_loop_test(tests, the_shapes_of_any_bytes_are_sound_and_their_own_shapes, 0, 2);
}
