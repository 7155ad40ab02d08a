/* torch's RecordFunction interface as C sees it. The functions are found by their mangled names, which state their
 * arguments. No offset is kept in a table: learning.c finds each in the torch that the job has loaded. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "proto/arch/machine.h"

typedef struct record_function record_function;
typedef struct tensor_impl tensor_impl;
typedef tensor_impl **tensor_handle; /* an at::Tensor on the heap */

/* at::RecordScope */
enum {
    SCOPE_OPERATOR = 0,
    SCOPE_NODE = 1,
    SCOPE_SCRIPT = 2,
    SCOPE_USER = 7,
    SCOPE_COUNT = 10
};

enum {
    INLINE_DIMENSIONS = 5 /* a tensor with more keeps its sizes and strides on the heap */
};

/* c10::IValue */
struct torch_value {
    union {
        int64_t integer;
        double real;
        bool boolean;
        const void *object;
    };
    uint32_t tag;
};

struct value_span {
    const struct torch_value *items;
    size_t count;
};

/* `start` returns a std::unique_ptr, which goes through a hidden argument: see MACHINE_OBJECT_RETURNER. */
struct callback_pair {
    void **(*start)(void **context, const record_function *record);
    void (*end)(const record_function *record, void *context);
};

/* at::RecordFunctionCallback, with room for it to grow. */
struct torch_callback {
    struct callback_pair pair;
    double probability;
    bool scopes[SCOPE_COUNT];
    bool needs_inputs, needs_outputs, needs_ids;
    uint8_t spare[91];
};

/* Room for an at::StepCallbacks, which begins with a c10::SmallVector, or for an at::RecordFunction, which holds one.
 */
union torch_object {
    struct {
        struct callback_pair *pairs;
        uint32_t pair_count;
    };
    _Alignas(16) uint8_t bytes[2048];
};

/* A std::variant whose first type is std::string_view. */
struct name_variant {
    size_t length;
    const char *text;
    uint8_t index;
};

#define TORCH_FUNCTIONS(X)                                                                                             \
    /* The callback is passed both ways, so that this holds whichever of them the compiler has chosen. */              \
    X(uint64_t, add_callback, (const struct torch_callback *, struct torch_callback),                                  \
      "_ZN2at22addThreadLocalCallbackENS_22RecordFunctionCallbackE")                                                   \
    X(void, remove_callback, (uint64_t), "_ZN2at14removeCallbackEm")                                                   \
    X(void, disable_callback, (uint64_t), "_ZN2at15disableCallbackEm")                                                 \
    X(void, enable_callback, (uint64_t), "_ZN2at16reenableCallbackEm")                                                 \
    X(bool, callbacks_are_enabled, (void), "_ZN2at23isRecordFunctionEnabledEv")                                        \
    /* Only for machine_call_for_object(). */                                                                          \
    X(void, list_callbacks, (void), "_ZN2at16getStepCallbacksENS_11RecordScopeE")                                      \
    X(const char *, name_of, (const record_function *), "_ZNK2at14RecordFunction4nameEv")                              \
    X(uint64_t, thread_number, (void), "_ZN2at14RecordFunction15currentThreadIdEv")                                    \
    /* The rest serve only for learning. Those with plain names catch every exception, and return 0 for success. */    \
    X(void, record_construct, (union torch_object *, int), "_ZN2at14RecordFunctionC1ENS_11RecordScopeE")               \
    X(void, record_destroy, (union torch_object *), "_ZN2at14RecordFunctionD1Ev")                                      \
    X(void, record_set_async, (union torch_object *), "_ZN2at14RecordFunction9_setAsyncEv")                            \
    X(int32_t, tensor_new, (int64_t, const int64_t *, const int64_t *, int32_t, int32_t, int32_t, tensor_handle *),    \
      "aoti_torch_empty_strided")                                                                                      \
    X(int32_t, tensor_clone, (tensor_handle, tensor_handle *), "aoti_torch_clone")                                     \
    X(int32_t, tensor_sizes, (tensor_handle, const int64_t **), "aoti_torch_get_sizes")                                \
    X(int32_t, tensor_delete, (tensor_handle), "aoti_torch_delete_tensor_object")

struct torch_api {
#define DECLARE(result, name, parameters, symbol) result(*name) parameters; // NOLINT(bugprone-macro-parentheses)
    TORCH_FUNCTIONS(DECLARE)
#undef DECLARE
    /* A release has one or the other. */
    void (*record_begin_by_text)(union torch_object *, const char *, int64_t);
    void (*record_begin_by_variant)(union torch_object *, struct name_variant, int64_t);

    const void *undefined_tensor;
    const void *nested_tensor_class; /* as its objects point to it, or NULL */
};

struct torch_layout {
    size_t scope, thread, sequence, inputs, forward_thread, is_async; /* in a record */
    size_t dimensions, dtype;                                         /* in a tensor. Its sizes follow the first */
    size_t list_items;                                                /* where a list has its begin and its end */
    uint32_t tensor_tag, integer_tag, boolean_tag, real_tag, list_tag;
};

/* Neither is good until learning has succeeded. */
extern struct torch_api torch;
extern struct torch_layout torch_layout;

/* Returns NULL, or the name of what is missing. */
const char *torch_api_load(void);

/* Whether torch would call `pair` for a record of this scope on this thread. */
bool torch_will_call(struct callback_pair pair, int scope);

static inline uint8_t byte_at(const void *object, size_t offset)
{
    return ((const uint8_t *)object)[offset];
}

static inline uint64_t word_at(const void *object, size_t offset)
{
    uint64_t word;
    memcpy(&word, (const char *)object + offset, sizeof word);
    return word;
}

static inline const void *address_at(const void *object, size_t offset)
{
    const void *address;
    memcpy(&address, (const char *)object + offset, sizeof address);
    return address;
}

struct tensor_facts {
    size_t dimensions;
    const int64_t *sizes, *strides;
    uint8_t dtype, device_type;
};

static inline struct tensor_facts tensor_facts_of(const tensor_impl *tensor)
{
    size_t count = word_at(tensor, torch_layout.dimensions), after = torch_layout.dimensions + sizeof count;
    bool is_inline = count <= INLINE_DIMENSIONS;
    const int64_t *sizes = is_inline ? (const void *)((const char *)tensor + after) : address_at(tensor, after);
    return (struct tensor_facts){count, sizes, sizes + (is_inline ? INLINE_DIMENSIONS : count),
                                 byte_at(tensor, torch_layout.dtype),
                                 byte_at(tensor, torch_layout.dtype + sizeof(uint16_t))};
}
