#include "preload/sources/operators/notes.h"

#include "preload/recorder/recorder.h"
#include "preload/recorder/slots.h"
#include "proto/operator_inputs.h"
#include "proto/os/hash.h"

enum {
    NAME_SLOTS = 1 << 14,
    MOST_PROBES = 32,
    IDENTITY_BITS = 21, /* of an address. Those of one stack differ within them, and they pack into three bytes */
};

/* Each has a name's id under the top of its hash. The generation goes into that, so a void id is never found. */
static _Atomic uint64_t name_slots[NAME_SLOTS];
static _Atomic uint32_t slots_generation;

/* By its text, since only some names outlive their records. Two threads may both add one, which costs an id. */
static uint32_t name_id(const char *text)
{
    uint32_t generation = names_generation;
    if (slots_generation != generation && atomic_exchange(&slots_generation, generation))
        for (size_t i = 0; i < NAME_SLOTS; i++)
            atomic_store_explicit(&name_slots[i], 0, memory_order_relaxed);
    uint64_t hash = hash_text(text, generation), key = hash >> NAME_ID_BITS;
    for (size_t probe = 0; probe < MOST_PROBES; probe++) {
        _Atomic uint64_t *slot = &name_slots[(hash + probe) % NAME_SLOTS];
        uint64_t known = *slot;
        if (!known) {
            known = key << NAME_ID_BITS | names_add_text(PB__NAME_KIND__NAME_OPERATOR, text);
            *slot = known;
        }
        if (known >> NAME_ID_BITS == key)
            return known & ((1U << NAME_ID_BITS) - 1);
    }
    recorder_count_loss(LOSS_NAME_TABLE_FULL, 1);
    return 0;
}

static void write_tensor(struct input_writer *inputs, const tensor_impl *tensor)
{
    /* A nested tensor has no one shape. */
    if (!tensor || tensor == torch.undefined_tensor || address_at(tensor, 0) == torch.nested_tensor_class)
        return input_write_other(inputs);
    struct tensor_facts facts = tensor_facts_of(tensor);
    input_write_tensor(inputs, facts.dtype, facts.device_type, facts.dimensions, facts.sizes, facts.strides);
}

static bool is_number(const struct torch_value *value)
{
    return value->tag == torch_layout.integer_tag || value->tag == torch_layout.boolean_tag ||
           value->tag == torch_layout.real_tag;
}

static void write_item(struct input_writer *inputs, const struct torch_value *value)
{
    if (value->tag == torch_layout.tensor_tag)
        write_tensor(inputs, value->object);
    else if (value->tag == torch_layout.integer_tag)
        input_write_integer(inputs, value->integer);
    else if (value->tag == torch_layout.boolean_tag)
        input_write_boolean(inputs, value->boolean);
    else if (value->tag == torch_layout.real_tag)
        input_write_real(inputs, value->real);
    else
        input_write_other(inputs);
}

static void write_list(struct input_writer *inputs, const void *list)
{
    const struct torch_value *items = address_at(list, torch_layout.list_items),
                             *end = address_at(list, torch_layout.list_items + sizeof(void *));
    size_t count = items == end ? 0 : (size_t)(end - items);
    /* An index is a list of tensors and Nones. */
    bool has_tensor = false;
    for (size_t i = 0; i < count && i < LIMIT_LIST_ITEMS && !has_tensor; i++)
        has_tensor = items[i].tag == torch_layout.tensor_tag;
    if (count && !has_tensor && !is_number(items))
        return input_write_other(inputs);
    input_begin_list(inputs, has_tensor ? INPUT_TENSORS : INPUT_NUMBERS, count);
    for (size_t i = 0; i < count && count <= LIMIT_LIST_ITEMS; i++)
        write_item(inputs, &items[i]);
    input_end_list(inputs);
}

static void write_inputs(struct input_writer *inputs, const record_function *record)
{
    struct value_span values;
    memcpy(&values, (const char *)record + torch_layout.inputs, sizeof values);
    input_writer_begin(inputs);
    for (size_t i = 0; i < values.count && !inputs->is_full; i++) {
        if (values.items[i].tag == torch_layout.list_tag)
            write_list(inputs, values.items[i].object);
        else
            write_item(inputs, &values.items[i]);
    }
}

static uint64_t identity_of(const record_function *record)
{
    return (uintptr_t)record / sizeof(void *) % (1U << IDENTITY_BITS);
}

void operator_note_start(struct writer *writer, const record_function *record)
{
    /* It would end on another thread. */
    if (byte_at(record, torch_layout.is_async))
        return;
    bool is_node = byte_at(record, torch_layout.scope) == SCOPE_NODE;
    int64_t sequence = (int64_t)word_at(record, torch_layout.sequence);
    uint64_t args[OPERATOR_ARG_COUNT] = {
        [OPERATOR_ARG_NAME] = name_id(torch.name_of(record)),
        [OPERATOR_ARG_IDENTITY] = identity_of(record),
        [OPERATOR_ARG_LINE] = slots.calling_line ? slots.calling_line(writer) : 0,
        [OPERATOR_ARG_IS_NODE] = is_node,
    };
    if (sequence >= 0) {
        args[OPERATOR_ARG_SEQUENCE] = (uint64_t)sequence + 1;
        args[OPERATOR_ARG_THREAD] = word_at(record, is_node ? torch_layout.forward_thread : torch_layout.thread);
    }
    unsigned count = OPERATOR_ARG_COUNT;
    while (count && !args[count - 1])
        count--;
    struct input_writer inputs;
    write_inputs(&inputs, record);
    writer_note(writer, NOTE_OPERATOR, args, count, inputs.length ? (const char *)inputs.bytes : NULL, inputs.length);
}

void operator_note_end(struct writer *writer, const record_function *record)
{
    if (!byte_at(record, torch_layout.is_async))
        writer_note(writer, NOTE_OPERATOR_END, &(uint64_t){identity_of(record)}, 1, NULL, 0);
}
