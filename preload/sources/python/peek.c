#include "preload/sources/python/peek.h"

#include <sys/uio.h>
#include <unistd.h>

#include "preload/recorder/stack_frame.h"
#include "preload/sources/python/frames.h"
#include "preload/sources/python/layout.h"
#include "proto/fields.h"

enum {
    THREAD_HANDLE_BYTES = 1024, /* the part of a pthread_t's memory that holds its id */
    MAX_LINE_TABLE_BYTES = 256 << 10,
    MAX_TEXT_CHARACTERS = 1024,
    MAX_PEEKED_SHED_FRAMES = 64
};

struct frame_copy {
    _Alignas(8) uint8_t frame[MAX_FRAME_BYTES];
    _Alignas(8) uint8_t code[MAX_CODE_BYTES];
    long offset; /* of its instruction */
};

static bool peek(void *copy, const void *base, size_t offset, size_t size)
{
    struct iovec to = {copy, size}, from = {(char *)base + offset, size};
    return base && process_vm_readv(getpid(), &to, 1, &from, 1, 0) == (ssize_t)size;
}

static const void *peek_pointer(const void *base, int offset)
{
    const void *pointer;
    return peek(&pointer, base, (size_t)offset, sizeof pointer) ? pointer : NULL;
}

static const py_frame *peek_innermost(const py_thread *thread)
{
    const void *frame = py.is_loaded ? peek_pointer(thread, layout.thread_frame) : NULL;
    return layout.cframe_frame < 0 ? frame : peek_pointer(frame, layout.cframe_frame);
}

static bool peek_offset(struct frame_copy *copy)
{
    const py_frame *frame = (const py_frame *)copy->frame;
    int number = frame_copy_number(frame);
    const void *bytecode = NULL;
    if (number && !peek(&bytecode, pointer_at(copy->code, layout.code_copies),
                        (size_t)layout.copies_first + (size_t)number * sizeof bytecode, sizeof bytecode))
        return false;
    copy->offset = frame_offset_in(frame, bytecode);
    return true;
}

/* Copies the first visible frame from `*next` outwards, and moves `*next` past it. */
static bool peek_frame(const py_frame **next, struct frame_copy *copy)
{
    const py_frame *frame = (const py_frame *)copy->frame;
    const py_object *code = (const py_object *)copy->code;
    for (int hidden = 0; hidden < 8 && peek(copy->frame, *next, 0, (size_t)layout.frame_size); hidden++) {
        *next = frame_previous(frame);
        if (frame_owner(frame) >= OWNED_BY_INTERPRETER)
            continue;
        if (!peek(copy->code, frame_code(frame), 0, (size_t)layout.code_size) || object_type(code) != py.code_type ||
            !peek_offset(copy))
            return false;
        if (frame_has_begun(frame, code, copy->offset))
            return true;
    }
    return false;
}

/* Only threads of our own come here, and their stacks have room for the table. */
static uint32_t peek_line(const struct frame_copy *copy)
{
    uint8_t table[MAX_LINE_TABLE_BYTES];
    const void *bytes = pointer_at(copy->code, layout.code_lines);
    size_t length = (size_t)peek_pointer(bytes, layout.object_size);
    length = length < sizeof table ? length : sizeof table;
    if (!peek(table, bytes, layout.bytes_data, length))
        return 0;
    return line_table_lookup(table, length, int_at(copy->code, layout.code_first_line), copy->offset);
}

/* code_packed(), of a copy. */
static uintptr_t peek_packed(const struct frame_copy *copy)
{
    const void *extra = pointer_at(copy->code, layout.code_extra);
    bool has_slot = (ssize_t)peek_pointer(extra, 0) > code_extra_index;
    return has_slot ? (uintptr_t)peek_pointer(extra, (int)sizeof(void *) * (1 + (int)code_extra_index)) : 0;
}

/* The writer's own memory is never unmapped, but its thread may be changing it. */
static struct open_frame writers_frame(const struct writer *writer, uint32_t depth)
{
    return *(const volatile struct open_frame *)&writer->frames[depth - 1];
}

/* The depth at which the writer has a frame, or 0. Only frames that began unseen may lie above it, and only where their
 * exits go unseen too. */
static uint32_t depth_of(const struct writer *writer, uint32_t writers_depth, const struct frame_copy *copy)
{
    for (uint32_t depth = writers_depth; depth; depth--) {
        struct open_frame open = writers_frame(writer, depth);
        if (open.identity == frame_code((const py_frame *)copy->frame))
            return depth;
        if (layout.has_monitoring || !(open.flags & FRAME_BEGAN_UNSEEN))
            break;
    }
    return 0;
}

static uint32_t recorded_line(const struct frame_copy *copy)
{
    uint32_t line = peek_line(copy);
    return line <= LIMIT_LINE ? line : 0;
}

/* Frames come from the inside outwards, and the outermost are kept. */
static void add_shed_frame(struct peeked_place *place, uintptr_t packed, const struct frame_copy *copy)
{
    /* From 3.12 on, what a parent has shed gets no name in its fork child. */
    if (packed >> CODE_GENERATION_SHIFT != names_generation)
        return;
    place->shed_count += place->shed_count < LIMIT_SAMPLED_SHED_FRAMES;
    memmove(place->shed + 1, place->shed, (place->shed_count - 1) * sizeof *place->shed);
    place->shed[0] = (packed & CODE_NAME_MASK) << 16 | recorded_line(copy);
}

struct peeked_place python_peek_place(const struct writer *writer, enum peek_extent extent)
{
    const struct peeked_place unknown = {.instruction = -1};
    uint32_t writers_depth = *(const volatile uint32_t *)&writer->depth;
    if (writers_depth - 1 >= LIMIT_STACK_DEPTH ||
        (extent == PEEK_AT_USER_CODE && !(writers_frame(writer, writers_depth).flags & FRAME_IS_USER_CODE)))
        return unknown;
    struct peeked_place place = unknown;
    struct open_frame top = writers_frame(writer, writers_depth);
    struct frame_copy copy;
    const py_frame *next = peek_innermost(writer->python_state);
    for (int hidden = 0; hidden <= MAX_PEEKED_SHED_FRAMES && peek_frame(&next, &copy); hidden++) {
        place.instruction = hidden ? place.instruction : copy.offset;
        uint32_t depth = depth_of(writer, writers_depth, &copy);
        if (depth) {
            place.line = recorded_line(&copy);
            place.true_depth = depth < writers_depth ? depth : 0;
            return place;
        }
        uintptr_t packed = peek_packed(&copy);
        if (!frames_hide(&top, (uint16_t)(packed >> CODE_FLAGS_SHIFT)))
            break;
        if (extent == PEEK_AT_ANY_CODE)
            add_shed_frame(&place, packed, &copy);
    }
    return unknown;
}

const py_thread *python_peek_next_thread(const py_thread *thread)
{
    return peek_pointer(thread, THREAD_NEXT);
}

void *python_peek_thread_handle(const py_thread *thread)
{
    uint8_t start[THREAD_HANDLE_BYTES];
    const void *handle = peek_pointer(thread, layout.thread_handle);
    return peek(start, handle, 0, sizeof start) ? (void *)handle : NULL;
}

/* Not wcrtomb(), which follows the job's locale. */
static uint8_t *utf8_write(uint8_t *out, uint32_t character)
{
    int tail = character < 0x80 ? 0 : character < 0x800 ? 1 : character < 0x10000 ? 2 : 3;
    *out++ = (uint8_t)(tail ? 0xff80 >> tail | character >> 6 * tail : character);
    while (tail--)
        *out++ = (uint8_t)(0x80 | (character >> 6 * tail & 63));
    return out;
}

/* The result is terminated, and empty if the string cannot be read. */
static ProtobufCBinaryData peek_text(const void *string, struct scratch *scratch)
{
    uint8_t header[MAX_STRING_HEADER_BYTES], characters[MAX_TEXT_CHARACTERS * 4];
    if (!peek(header, string, 0, (size_t)layout.unicode_state + sizeof(int)))
        return pb_bytes("", 0);
    int state = int_at(header, layout.unicode_state);
    size_t width = (size_t)(state >> layout.unicode_width_shift & 7),
           length = (size_t)pointer_at(header, layout.unicode_length);
    bool is_compact = state & layout.unicode_is_compact, is_ascii = state & layout.unicode_is_ascii;
    length = length < MAX_TEXT_CHARACTERS ? length : MAX_TEXT_CHARACTERS;
    uint8_t *text = scratch_take(scratch, length * (is_ascii ? 2 : 4) + 1), *out = text;
    if (!text || !is_compact || width > (is_ascii ? 1 : 4) ||
        !peek(characters, string, (size_t)(is_ascii ? layout.ascii_data : layout.unicode_data), length * width))
        return pb_bytes("", 0);
    for (size_t i = 0; i < length; i++) {
        uint32_t character = 0;
        memcpy(&character, characters + i * width, width);
        out = utf8_write(out, character);
    }
    *out = '\0';
    return pb_bytes(text, (size_t)(out - text));
}

const void *const *python_peek_stack(const py_thread *thread, Pb__ThreadStack *stack, struct scratch *scratch)
{
    enum {
        MAX_FRAMES = 1024
    };
    Pb__StackFrame **frames = scratch_take(scratch, MAX_FRAMES * sizeof *frames);
    const void **codes = scratch_take(scratch, MAX_FRAMES * sizeof *codes);
    size_t first = MAX_FRAMES;
    struct frame_copy copy;
    for (const py_frame *next = peek_innermost(thread); frames && codes && first && peek_frame(&next, &copy);) {
        Pb__StackFrame *frame = stack_frame_new(scratch);
        if (!frame)
            break;
        PB_SET(frame, line, peek_line(&copy));
        PB_SET(frame->name, text, peek_text(pointer_at(copy.code, layout.code_qualified_name), scratch));
        PB_SET(frame->name, file, peek_text(pointer_at(copy.code, layout.code_file), scratch));
        PB_SET(frame->name, line, (uint32_t)int_at(copy.code, layout.code_first_line));
        const char *file = (const char *)frame->name->file.data;
        PB_SET(frame->name, origin, code_origin(file));
        PB_SET(frame->name, role, code_ruling(file, (const char *)frame->name->text.data).role);
        frames[--first] = frame;
        codes[first] = frame_code((const py_frame *)copy.frame);
    }
    stack->frames = frames ? frames + first : NULL;
    stack->n_frames = MAX_FRAMES - first;
    return codes ? codes + first : NULL;
}
