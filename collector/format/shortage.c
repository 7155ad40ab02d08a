#include "collector/format/shortage.h"

#include <string.h>

#include "proto/os/count_of.h"

/* The first that fits is taken. */
static const struct {
    const char *words;
    enum shortage shortage;
} SIGNS[] = {
    {"CUDA out of memory", SHORTAGE_DEVICE_MEMORY},
    {"CUDA error: out of memory", SHORTAGE_DEVICE_MEMORY},
    {"CUBLAS_STATUS_ALLOC_FAILED", SHORTAGE_DEVICE_MEMORY},
    {"CUDNN_STATUS_ALLOC_FAILED", SHORTAGE_DEVICE_MEMORY},
    {"can't allocate memory", SHORTAGE_HOST_MEMORY},
    {"Cannot allocate memory", SHORTAGE_HOST_MEMORY},
    {"std::bad_alloc", SHORTAGE_HOST_MEMORY},
    {"OutOfMemoryError", SHORTAGE_DEVICE_MEMORY},
    {"MemoryError", SHORTAGE_HOST_MEMORY},
    {"Too many open files", SHORTAGE_DESCRIPTORS},
    {"received 0 items of ancdata", SHORTAGE_DESCRIPTORS},
};

enum shortage shortage_in(const char *text, size_t length)
{
    for (size_t i = 0; i < COUNT_OF(SIGNS); i++)
        if (memmem(text, length, SIGNS[i].words, strlen(SIGNS[i].words)))
            return SIGNS[i].shortage;
    return SHORTAGE_NONE;
}
