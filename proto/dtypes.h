/* torch's element types, by the numbers of c10::ScalarType, which its own file formats keep fixed. */
#pragma once

#include <stddef.h>

#include "proto/os/count_of.h"

enum {
    DTYPE_INT64 = 4,
    DTYPE_FLOAT16 = 5,
    DTYPE_FLOAT32 = 6,
    DTYPE_FLOAT64 = 7,
    DTYPE_BFLOAT16 = 15,
    DTYPE_UNKNOWN = 255,
};

struct dtype {
    const char *name;     /* as in Python, without "torch." */
    const char *cpp_name; /* as in a trace of torch.profiler */
};

static inline struct dtype dtype_of(size_t number)
{
    static const struct dtype TABLE[] = {
        {"uint8", "unsigned char"},
        {"int8", "signed char"},
        {"int16", "short int"},
        {"int32", "int"},
        [DTYPE_INT64] = {"int64", "long int"},
        [DTYPE_FLOAT16] = {"float16", "c10::Half"},
        [DTYPE_FLOAT32] = {"float32", "float"},
        [DTYPE_FLOAT64] = {"float64", "double"},
        {"complex32", "c10::complex<c10::Half>"},
        {"complex64", "c10::complex<float>"},
        {"complex128", "c10::complex<double>"},
        {"bool", "bool"},
        {"qint8", "c10::qint8"},
        {"quint8", "c10::quint8"},
        {"qint32", "c10::qint32"},
        [DTYPE_BFLOAT16] = {"bfloat16", "c10::BFloat16"},
        [23] = {"float8_e5m2", "c10::Float8_e5m2"},
        {"float8_e4m3fn", "c10::Float8_e4m3fn"},
        {"float8_e5m2fnuz", "c10::Float8_e5m2fnuz"},
        {"float8_e4m3fnuz", "c10::Float8_e4m3fnuz"},
        {"uint16", "short unsigned int"},
        {"uint32", "unsigned int"},
        {"uint64", "long unsigned int"},
        [44] = {"float8_e8m0fnu", "c10::Float8_e8m0fnu"},
        {"float4_e2m1fn_x2", "c10::Float4_e2m1fn_x2"},
    };
    return number < COUNT_OF(TABLE) && TABLE[number].name ? TABLE[number] : (struct dtype){"unknown", "unknown"};
}
