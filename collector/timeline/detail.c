/* What lets each stored frame of detail stand alone: it restates the threads and defines the names that it uses. */
#include "collector/timeline/arguments.h"
#include "collector/timeline/gpu.h"
#include "collector/timeline/state.h"
#include "proto/fields.h"

bool timeline_restate(struct timeline *timeline, uint32_t frame_number, uint32_t ring, struct batch_builder *builder)
{
    timeline->detail.frame = frame_number;
    struct thread *thread = timeline_knows_ring(timeline, ring) ? timeline->threads.items[ring] : NULL;
    if (!thread || thread->detail_frame == frame_number)
        return false;
    thread->detail_frame = frame_number;

    /* With their true times, so that a reader who starts here knows how long each has been open. */
    uint64_t now_ns = thread->depth ? thread->frames[1].entered_ns : thread->now;
    if (thread->ranges.count && thread->ranges.items[0].start_ns < now_ns)
        now_ns = thread->ranges.items[0].start_ns;
    batch_begin(builder, ring);
    PB_SET(&builder->batch, start_ns, now_ns);
    PB_SET(&builder->batch, tick_ns_q24, TICK_NS_Q24_ONE);
    batch_add_note(builder, 0, NOTE_THREAD, (uint64_t[]){thread->tid, thread->autograd.device}, 2, thread->name,
                   thread->name ? strlen(thread->name) : 0);

    const struct frame *frame = thread->frames + 1;
    for (size_t i = 0; frame <= top_frame(thread) || i < thread->ranges.count;) {
        const struct open_range *range = i < thread->ranges.count ? &thread->ranges.items[i] : NULL;
        bool is_range = range && (frame > top_frame(thread) || range->start_ns < frame->entered_ns);
        uint64_t delta = minus_or_zero(is_range ? range->start_ns : frame->entered_ns, now_ns);
        /* The frames always fit in what a builder has beyond being full. */
        if (is_range && builder->words < BLOCK_WORDS) {
            batch_add_note(builder, delta, NOTE_RANGE_PUSH, (uint64_t[]){range->domain, true}, 2, range->text,
                           strnlen(range->text, LIMIT_NAME_BYTES));
            now_ns += delta;
        } else if (!is_range) {
            const struct name *name = use_name(timeline, frame->name->id),
                              *layer = layers_name_at(thread, (uint32_t)(frame - thread->frames));
            const uint64_t args[] = {layer ? use_name(timeline, layer->id)->id : name->id, frame->line};
            batch_add_note(builder, delta, NOTE_OPEN_FRAME, args, 2, NULL, 0);
            arguments_restate(thread, frame, builder);
            now_ns += delta;
        }
        i += is_range;
        frame += !is_range;
    }
    uint64_t offset_ns;
    if (gpu_clock_offset(timeline, &offset_ns))
        batch_add_note(builder, 0, NOTE_GPU_CLOCK, &(uint64_t){now_ns - offset_ns}, 1, NULL, 0);
    return true;
}

void timeline_take_new_names(struct timeline *timeline, Pb__Record *record, struct pool *pool)
{
    record->n_names = timeline->detail.new_names.count;
    record->names = record->n_names ? pool_messages(pool, &pb__name__descriptor, record->n_names) : NULL;
    for (size_t i = 0; i < record->n_names; i++) {
        const struct name *name = timeline->detail.new_names.items[i];
        Pb__Name *message = record->names[i];
        name_describe(name, message);
        /* Only a timeline has a use for these. */
        PB_SET(message, id, name->id);
        message->has_is_generator = message->is_generator = name->is_generator;
        message->frame = name->frame_id;
        message->has_frame = name->frame_id != 0;
        message->n_loop_lines = 2 * name->loop_count;
        message->loop_lines = name->loop_lines;
    }
    timeline->detail.new_names.count = 0;
}
