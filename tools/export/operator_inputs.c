#include "tools/export/operator_inputs.h"

#include <inttypes.h>
#include <math.h>

#include "collector/support/text.h"
#include "proto/dtypes.h"
#include "tools/report/operators.h"

enum {
    NUMBER_BYTES = 32
};

static void write_extents(yajl_gen json, const char *key, struct input_reader inputs, bool are_strides)
{
    json_array(json, key);
    for (struct operator_input input; input_read(&inputs, &input);) {
        if (input.kind == INPUT_TENSORS) {
            write_extents(json, NULL, input.items, are_strides);
            continue;
        }
        json_array(json, NULL);
        for (size_t i = 0; input.kind == INPUT_TENSOR && i < input.count; i++)
            json_integer(json, NULL, are_strides ? input.strides[i] : input.sizes[i]);
        json_end_array(json);
    }
    json_end_array(json);
}

static bool has_strides(struct input_reader inputs)
{
    for (struct operator_input input; input_read(&inputs, &input);)
        if (input.kind == INPUT_TENSOR && input.count && input.strides[0] == STRIDE_UNKNOWN)
            return false;
    return true;
}

/* As torch prints it. Returns the end of the text, which has nothing added for any other input. */
static char *print_number(char *out, const struct operator_input *input)
{
    *out = '\0';
    if (input->kind == INPUT_BOOLEAN)
        return stpcpy(out, input->integer ? "True" : "False");
    if (input->kind == INPUT_INTEGER)
        return out + snprintf(out, NUMBER_BYTES, "%" PRId64, input->integer);
    if (input->kind != INPUT_REAL)
        return out;
    bool is_whole = fabs(input->real) < 1e10 && input->real == trunc(input->real);
    return out + snprintf(out, NUMBER_BYTES, is_whole ? "%.0f." : "%.17g", input->real);
}

static void write_value(yajl_gen json, struct operator_input input)
{
    char text[LIMIT_LIST_ITEMS * (NUMBER_BYTES + 2) + 4];
    print_number(text, &input);
    if (input.kind == INPUT_NUMBERS && input.count <= LIMIT_LIST_ITEMS) {
        char *out = stpcpy(text, "[");
        size_t count = 0;
        for (struct operator_input item; count < input.count && input_read(&input.items, &item); count++)
            out = print_number(stpcpy(out, count ? ", " : ""), &item);
        stpcpy(count == input.count ? out : text, count == input.count ? "]" : "");
    }
    json_text(json, NULL, text);
}

void inputs_write_as_kineto(yajl_gen json, struct input_reader inputs)
{
    if (inputs.next == inputs.end)
        return;
    struct operator_input input;
    json_array(json, "Concrete Inputs");
    for (struct input_reader rest = inputs; input_read(&rest, &input);)
        write_value(json, input);
    json_end_array(json);
    json_array(json, "Input type");
    for (struct input_reader rest = inputs; input_read(&rest, &input);)
        json_text(json, NULL, input.kind == INPUT_TENSOR ? dtype_of(input.dtype).cpp_name : input_type_text(&input));
    json_end_array(json);
    if (has_strides(inputs))
        write_extents(json, "Input Strides", inputs, true);
    write_extents(json, "Input Dims", inputs, false);
}

static void write_dtypes(yajl_gen json, struct input_reader inputs)
{
    json_array(json, NULL);
    for (struct operator_input input; input_read(&inputs, &input);)
        json_text(json, NULL, input_type_text(&input));
    json_end_array(json);
}

char *inputs_text(struct input_reader inputs, enum input_aspect aspect)
{
    yajl_gen json = inputs.next == inputs.end ? NULL : yajl_gen_alloc(NULL);
    if (!json)
        return NULL;
    if (aspect == INPUTS_SHAPES)
        write_extents(json, NULL, inputs, false);
    else
        write_dtypes(json, inputs);
    const unsigned char *bytes;
    size_t length;
    yajl_gen_get_buf(json, &bytes, &length);
    char *text = text_from_bytes(bytes, length);
    yajl_gen_free(json);
    return text;
}
