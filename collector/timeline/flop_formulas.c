#include "collector/timeline/flop_formulas.h"

#include <math.h>
#include <string.h>

#include "proto/dtypes.h"

enum {
    MAX_INPUTS = 12
};

/* It is given the inputs from the formula's `first` on, which is a tensor. One that is missing is INPUT_OTHER. */
typedef double flop_counter(const struct operator_input *inputs);

struct flop_formula {
    const char *name;
    flop_counter *count; /* NULL if it is not known */
    unsigned first;
};

static bool has_dimensions(const struct operator_input *input, unsigned least)
{
    return input->kind == INPUT_TENSOR && input->count >= least;
}

/* From 1. */
static double size_from_end(const struct operator_input *tensor, unsigned place)
{
    return (double)tensor->sizes[tensor->count - place];
}

static double product_from(const struct operator_input *tensor, unsigned first)
{
    double product = 1;
    for (unsigned i = first; i < tensor->count; i++)
        product *= (double)tensor->sizes[i];
    return product;
}

/* A list of one number has it for every dimension. */
static double number_at(const struct operator_input *list, unsigned index)
{
    struct input_reader items = list->items;
    struct operator_input item;
    bool is_there = list->kind == INPUT_NUMBERS;
    for (unsigned i = 0; is_there && i <= (list->count == 1 ? 0 : index); i++)
        is_there = input_read(&items, &item);
    return is_there && (item.kind == INPUT_INTEGER || item.kind == INPUT_BOOLEAN) ? (double)item.integer : NAN;
}

static double matrix_product(const struct operator_input *inputs)
{
    const struct operator_input *left = inputs, *right = inputs + 1;
    if (!has_dimensions(left, 2) || !has_dimensions(right, 2) || size_from_end(left, 1) != size_from_end(right, 2))
        return NAN;
    return 2 * product_from(left, 0) * size_from_end(right, 1);
}

/* Each weight is used once at each position of the output, or of the input if the convolution is transposed. */
static double convolution(const struct operator_input *inputs)
{
    const struct operator_input *input = inputs, *weight = inputs + 1, *stride = inputs + 3, *padding = inputs + 4,
                                *dilation = inputs + 5, *is_transposed = inputs + 6;
    if (!has_dimensions(input, 3) || !has_dimensions(weight, 3) || input->count != weight->count ||
        is_transposed->kind != INPUT_BOOLEAN)
        return NAN;
    double positions = (double)input->sizes[0];
    for (unsigned i = 2; i < input->count; i++) {
        double size = (double)input->sizes[i], reach = number_at(dilation, i - 2) * ((double)weight->sizes[i] - 1) + 1;
        double room = size + 2 * number_at(padding, i - 2) - reach;
        positions *= is_transposed->integer ? size : floor(room / number_at(stride, i - 2)) + 1;
    }
    return 2 * positions * product_from(weight, 0);
}

/* The gradients of the input and of the weights each cost as much as the convolution. */
static double convolution_backward(const struct operator_input *inputs)
{
    const struct operator_input *gradient = inputs, *input = inputs + 1, *weight = inputs + 2,
                                *is_transposed = inputs + 7, *wanted = inputs + 10;
    if (!has_dimensions(gradient, 3) || !has_dimensions(input, 3) || !has_dimensions(weight, 3) ||
        is_transposed->kind != INPUT_BOOLEAN)
        return NAN;
    double positions = (double)input->sizes[0] * product_from(is_transposed->integer ? input : gradient, 2);
    return 2 * positions * product_from(weight, 0) * (number_at(wanted, 0) + number_at(wanted, 1));
}

/* Some products are as deep as a key, and some as a value. The backward pass makes the scores anew. */
static double attention_products(const struct operator_input *inputs, unsigned keys_from_end, bool is_backward)
{
    const struct operator_input *query = inputs, *key = inputs + 1, *value = inputs + 2;
    if (!has_dimensions(query, 4) || !has_dimensions(key, 4) || !has_dimensions(value, 4))
        return NAN;
    double key_depth = size_from_end(query, 1), value_depth = size_from_end(value, 1);
    double scores = product_from(query, 0) / key_depth * size_from_end(key, keys_from_end);
    return 2 * scores * (is_backward ? 3 * key_depth + 2 * value_depth : key_depth + value_depth);
}

static double attention(const struct operator_input *inputs)
{
    return attention_products(inputs, 2, false);
}

static double attention_backward(const struct operator_input *inputs)
{
    return attention_products(inputs, 2, true);
}

/* These have the sequence before the heads. */
static double flash_attention(const struct operator_input *inputs)
{
    return attention_products(inputs, 3, false);
}

static double flash_attention_backward(const struct operator_input *inputs)
{
    return attention_products(inputs, 3, true);
}

/* aten::linear, aten::matmul and aten::conv2d end in one of these. */
static const struct flop_formula FORMULAS[] = {
    {"aten::mm", matrix_product, 0},
    {"aten::bmm", matrix_product, 0},
    {"aten::_int_mm", matrix_product, 0},
    {"aten::_scaled_mm", matrix_product, 0},
    {"aten::_scaled_mm_v2", matrix_product, 0},
    {"aten::addmm", matrix_product, 1},
    {"aten::addmm_", matrix_product, 1},
    {"aten::_addmm_activation", matrix_product, 1},
    {"aten::addbmm", matrix_product, 1},
    {"aten::baddbmm", matrix_product, 1},
    {"aten::baddbmm_", matrix_product, 1},
    {"aten::convolution", convolution, 0},
    {"aten::_convolution", convolution, 0},
    {"aten::convolution_backward", convolution_backward, 0},
    {"aten::_scaled_dot_product_flash_attention", attention, 0},
    {"aten::_scaled_dot_product_flash_attention_for_cpu", attention, 0},
    {"aten::_scaled_dot_product_efficient_attention", attention, 0},
    {"aten::_scaled_dot_product_cudnn_attention", attention, 0},
    {"aten::_scaled_dot_product_flash_attention_backward", attention_backward, 1},
    {"aten::_scaled_dot_product_flash_attention_for_cpu_backward", attention_backward, 1},
    {"aten::_scaled_dot_product_efficient_attention_backward", attention_backward, 1},
    {"aten::_scaled_dot_product_cudnn_attention_backward", attention_backward, 1},
    {"aten::_flash_attention_forward", flash_attention, 0},
    {"aten::_flash_attention_backward", flash_attention_backward, 1},
    {"flash_attn::_flash_attn_forward", flash_attention, 0},
    {"flash_attn::_flash_attn_backward", flash_attention_backward, 1},

    {.name = "aten::_efficient_attention_forward"},
    {.name = "flash_attn::_flash_attn_varlen_forward"},
    {.name = "flash_attn_3::_flash_attn_forward"},
    {.name = "aten::_grouped_mm"},
    {.name = "aten::_scaled_grouped_mm"},
    {.name = "aten::_cudnn_rnn"},
    {.name = "aten::mkldnn_rnn_layer"},
    {.name = "mkldnn::_linear_pointwise"},
    {.name = "mkldnn::_convolution_pointwise"},
    {.name = "mkl::_mkl_linear"},
};

const struct flop_formula *flop_formula_of(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(FORMULAS); i++)
        if (strcmp(name, FORMULAS[i].name) == 0)
            return &FORMULAS[i];
    return NULL;
}

static enum precision precision_of(uint8_t dtype)
{
    for (enum precision precision = PRECISION_OTHER + 1; precision < PRECISION_COUNT; precision++)
        if (strncmp(dtype_of(dtype).name, precision_name(precision), strlen(precision_name(precision))) == 0)
            return precision;
    return PRECISION_OTHER;
}

struct arithmetic flop_formula_apply(const struct flop_formula *formula, struct input_reader inputs)
{
    struct operator_input all[MAX_INPUTS];
    for (size_t i = 0; i < MAX_INPUTS; i++)
        if (!input_read(&inputs, &all[i]))
            all[i].kind = INPUT_OTHER;
    const struct operator_input *first = &all[formula->first];
    if (!formula->count || first->kind != INPUT_TENSOR)
        return (struct arithmetic){.flops = NAN};
    double flops = formula->count(first);
    return (struct arithmetic){isfinite(flops) && flops >= 0 ? flops : NAN, precision_of(first->dtype),
                               first->device_type};
}
