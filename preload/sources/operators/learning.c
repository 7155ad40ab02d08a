/* Nothing is called on a guess that has not been read back first, and no pointer is followed but through the kernel.
 * An offset counts only if it is the one place that fits. */
#include "preload/sources/operators/learning.h"

#include <stdio.h>
#include <sys/uio.h>
#include <unistd.h>

#include "preload/sources/operators/abi.h"
#include "proto/dtypes.h"
#include "proto/operator_inputs.h"

enum {
    WORD = sizeof(uint64_t),
    LARGEST_RECORD = 1024,
    LARGEST_TENSOR_HEAD = 128, /* before its sizes */
    LARGEST_LIST_HEAD = 40,
    NOT_FOUND = 0, /* each of these objects begins with a pointer of no interest */
};

static const char TEST_NAME[] = "libprof";
static const int64_t TEST_SEQUENCE = 0x5eed1e55c0ffee;

static const struct sample_tensor {
    size_t dimensions;
    int64_t sizes[INLINE_DIMENSIONS + 1], strides[INLINE_DIMENSIONS + 1], elements;
    uint8_t dtype;
} SAMPLES[] = {
    {3, {2, 7, 3}, {1, 2, 14}, 42, DTYPE_FLOAT32},
    {INLINE_DIMENSIONS + 1, {3, 1, 2, 5, 1, 2}, {20, 20, 10, 2, 2, 1}, 60, DTYPE_INT64},
};

static struct observations {
    unsigned starts, ends, named_starts;
    const tensor_impl *cloned;
} seen;

static bool peek(void *to, const void *from, size_t bytes)
{
    return process_vm_readv(getpid(), &(struct iovec){to, bytes}, 1, &(struct iovec){(void *)from, bytes}, 1, 0) ==
           (ssize_t)bytes;
}

static size_t find_only(const void *object, size_t bytes, const void *pattern, size_t length)
{
    size_t found = NOT_FOUND;
    for (size_t offset = WORD; offset + length <= bytes; offset += WORD) {
        if (memcmp((const char *)object + offset, pattern, length) != 0)
            continue;
        if (found)
            return NOT_FOUND;
        found = offset;
    }
    return found;
}

static bool peek_inputs(const record_function *record, size_t offset, struct torch_value *inputs, size_t count)
{
    return word_at(record, offset + WORD) == count && peek(inputs, address_at(record, offset), count * sizeof *inputs);
}

/* copy_(self, source, non_blocking) */
static void study_copy(const record_function *record)
{
    struct torch_value inputs[3];
    if (peek_inputs(record, torch_layout.inputs, inputs, COUNT_OF(inputs)) && inputs[1].object == seen.cloned &&
        inputs[0].tag == inputs[1].tag && inputs[2].tag != inputs[1].tag) {
        torch_layout.tensor_tag = inputs[1].tag;
        torch_layout.boolean_tag = inputs[2].tag;
    }
}

/* clone(self, memory_format) */
static void study_clone(const record_function *record)
{
    struct torch_value inputs[2];
    for (size_t offset = torch_layout.sequence + WORD; offset < torch_layout.forward_thread; offset += WORD)
        if (peek_inputs(record, offset, inputs, COUNT_OF(inputs)) && inputs[0].object == seen.cloned)
            torch_layout.inputs = offset;
}

static bool is_list_of(struct torch_value list, size_t offset, const int64_t *numbers, uint32_t *tag)
{
    const struct torch_value *bounds[2];
    struct torch_value items[3];
    if (!peek(bounds, (const char *)list.object + offset, sizeof bounds) ||
        (uintptr_t)bounds[1] - (uintptr_t)bounds[0] != sizeof items || !peek(items, bounds[0], sizeof items))
        return false;
    for (size_t i = 0; i < COUNT_OF(items); i++)
        if (items[i].integer != numbers[i] || items[i].tag != items[0].tag)
            return false;
    *tag = items[0].tag;
    return true;
}

/* empty_strided(sizes, strides, dtype, layout, device, pin_memory) */
static void study_empty(const record_function *record)
{
    struct torch_value inputs[6];
    if (!peek_inputs(record, torch_layout.inputs, inputs, COUNT_OF(inputs)) || inputs[0].tag != inputs[1].tag)
        return;
    for (size_t offset = WORD; offset <= LARGEST_LIST_HEAD && !torch_layout.list_items; offset += WORD) {
        if (is_list_of(inputs[0], offset, SAMPLES[0].sizes, &torch_layout.integer_tag) &&
            is_list_of(inputs[1], offset, SAMPLES[0].strides, &torch_layout.integer_tag)) {
            torch_layout.list_items = offset;
            torch_layout.list_tag = inputs[0].tag;
        }
    }
}

static void **observe_start(void **context, const record_function *record)
{
    const char *name = torch.name_of(record);
    seen.starts++;
    seen.named_starts += strcmp(name, TEST_NAME) == 0;
    if (seen.cloned && strcmp(name, "aten::clone") == 0)
        study_clone(record);
    else if (torch_layout.inputs && strcmp(name, "aten::empty_strided") == 0)
        study_empty(record);
    else if (torch_layout.inputs && strcmp(name, "aten::copy_") == 0)
        study_copy(record);
    *context = NULL;
    return context;
}

MACHINE_OBJECT_RETURNER(observe_start_for_torch, observe_start);

static void observe_end(const record_function *record, void *context)
{
    (void)record, (void)context;
    seen.ends++;
}

/* Where the thread's number is, followed by the scope and by the wish for inputs. */
static size_t find_thread(const union torch_object *object, uint8_t scope)
{
    uint8_t pattern[WORD + 2] = {[WORD] = scope, [WORD + 1] = true};
    memcpy(pattern, &(uint64_t){torch.thread_number()}, WORD);
    return find_only(object, LARGEST_RECORD, pattern, sizeof pattern);
}

static bool is_registered(struct callback_pair pair, uint8_t scope)
{
    union torch_object list = {.bytes = {0}};
    machine_call_for_object(&list, scope, torch.list_callbacks);
    size_t place = find_only(&list, LARGEST_RECORD, &pair, sizeof pair),
           first = (uintptr_t)list.pairs - (uintptr_t)&list;
    return place && first <= place && (place - first) / sizeof pair + 1 == list.pair_count && find_thread(&list, scope);
}

static size_t only_change(const union torch_object *before, const union torch_object *after)
{
    size_t found = NOT_FOUND, count = 0;
    for (size_t offset = 0; offset < LARGEST_RECORD; offset++) {
        if (before->bytes[offset] != after->bytes[offset]) {
            found = offset;
            count++;
        }
    }
    return count == 1 ? found : NOT_FOUND;
}

static bool learn_record(void)
{
    union torch_object record = {.bytes = {0}};
    torch.record_construct(&record, SCOPE_SCRIPT);
    if (torch.record_begin_by_text)
        torch.record_begin_by_text(&record, TEST_NAME, TEST_SEQUENCE);
    else
        torch.record_begin_by_variant(&record, (struct name_variant){strlen(TEST_NAME), TEST_NAME, 0}, TEST_SEQUENCE);
    union torch_object begun = record;
    torch.record_set_async(&record);
    torch_layout.is_async = only_change(&begun, &record);
    torch.record_destroy(&record);

    torch_layout.thread = find_thread(&begun, SCOPE_SCRIPT);
    torch_layout.scope = torch_layout.thread + WORD;
    torch_layout.sequence = find_only(&begun, LARGEST_RECORD, &TEST_SEQUENCE, sizeof TEST_SEQUENCE);
    /* Nothing that is exported sets the forward thread. It lies before the record's id, which we have asked for. */
    torch_layout.forward_thread = torch_layout.is_async - 2 * WORD;
    return seen.starts == 1 && seen.named_starts == 1 && seen.ends == 1 && torch_layout.thread &&
           torch_layout.sequence && torch_layout.is_async > torch_layout.sequence + 2 * WORD &&
           word_at(&begun, torch_layout.is_async - WORD) && !word_at(&begun, torch_layout.forward_thread);
}

/* The number of elements, the dtype, and an optional device whose index may be either 0 or none. */
static bool has_dtype_at(const tensor_impl *tensor, size_t offset, const struct sample_tensor *sample)
{
    struct {
        int64_t elements;
        uint16_t dtype;
        uint8_t device_type, device_index, has_device;
    } found;
    return peek(&found, (const char *)tensor + offset - WORD, sizeof found) && found.elements == sample->elements &&
           found.dtype == sample->dtype && found.device_type == DEVICE_TYPE_CPU && found.has_device == 1;
}

static bool reads_as(tensor_handle tensor, const struct sample_tensor *sample)
{
    const int64_t *sizes;
    int64_t strides[COUNT_OF(sample->strides)];
    struct tensor_facts facts = tensor_facts_of(*tensor);
    size_t bytes = sample->dimensions * sizeof *sizes;
    return torch.tensor_sizes(tensor, &sizes) == 0 && facts.dimensions == sample->dimensions && facts.sizes == sizes &&
           memcmp(sizes, sample->sizes, bytes) == 0 && peek(strides, facts.strides, bytes) &&
           memcmp(strides, sample->strides, bytes) == 0;
}

static bool learn_tensor(const tensor_handle tensors[])
{
    const int64_t *sizes;
    if (torch.tensor_sizes(tensors[0], &sizes) != 0)
        return false;
    torch_layout.dimensions = (uintptr_t)sizes - (uintptr_t)*tensors[0] - WORD;
    if (torch_layout.dimensions > LARGEST_TENSOR_HEAD)
        return false;
    size_t after_strides = torch_layout.dimensions + (1 + 2 * INLINE_DIMENSIONS) * WORD;
    for (size_t offset = after_strides; offset <= after_strides + 4 * WORD; offset += WORD)
        if (has_dtype_at(*tensors[0], offset, &SAMPLES[0]) && has_dtype_at(*tensors[1], offset, &SAMPLES[1]))
            torch_layout.dtype = offset;
    return torch_layout.dtype && reads_as(tensors[0], &SAMPLES[0]) && reads_as(tensors[1], &SAMPLES[1]);
}

static bool learn_inputs(tensor_handle tensor)
{
    tensor_handle clone;
    seen.cloned = *tensor;
    if (torch.tensor_clone(tensor, &clone) != 0)
        return false;
    torch.tensor_delete(clone);
    /* No call that we can make has a real number. Its tag is only ever used to read the value's own eight bytes. */
    torch_layout.real_tag = torch_layout.tensor_tag + 4 == torch_layout.integer_tag ? torch_layout.tensor_tag + 2 : ~0U;
    return seen.starts == seen.ends && torch_layout.tensor_tag && torch_layout.list_items;
}

static const char *learn_from_tensors(void)
{
    tensor_handle tensors[COUNT_OF(SAMPLES)];
    size_t count = 0;
    for (const struct sample_tensor *sample = SAMPLES; count < COUNT_OF(SAMPLES); sample++, count++)
        if (torch.tensor_new((int64_t)sample->dimensions, sample->sizes, sample->strides, sample->dtype,
                             DEVICE_TYPE_CPU, 0, &tensors[count]) != 0)
            break;
    const char *problem = count < COUNT_OF(SAMPLES) || !learn_tensor(tensors) ? "its tensors have another layout"
                          : !learn_inputs(tensors[0]) ? "its operators' inputs have another layout"
                                                      : NULL;
    while (count)
        torch.tensor_delete(tensors[--count]);
    return problem;
}

const char *torch_learn(void)
{
    static char text[128];
    const char *missing = torch_api_load();
    if (missing) {
        snprintf(text, sizeof text, "it lacks %s", missing);
        return text;
    }
    if (!peek(text, TEST_NAME, sizeof TEST_NAME))
        return "process_vm_readv is forbidden here, so its layouts cannot be checked safely";
    seen = (struct observations){0};
    torch_layout = (struct torch_layout){0};
    const struct torch_callback callback = {.pair = {observe_start_for_torch, observe_end},
                                            .probability = 1,
                                            .scopes = {[SCOPE_OPERATOR] = true, [SCOPE_SCRIPT] = true},
                                            .needs_inputs = true,
                                            .needs_ids = true};
    uint64_t handle = torch.add_callback(&callback, callback);
    bool is_understood = is_registered(callback.pair, SCOPE_OPERATOR) && is_registered(callback.pair, SCOPE_SCRIPT) &&
                         !torch_will_call(callback.pair, SCOPE_USER);
    const char *problem = !is_understood    ? "its callbacks have another layout"
                          : !learn_record() ? "its records have another layout"
                                            : learn_from_tensors();
    torch.remove_callback(handle);
    return problem;
}
