#include "collector/store/replay.h"

#include "collector/store/frames.h"

struct replayed {
    uint64_t id;
    const struct process *process;
    struct timeline *timeline;
    uint64_t last_ns;
    UT_hash_handle hh;
};

struct replayer {
    const struct run *run;
    const struct part *part;
    struct replay replay;
    struct replayed *processes;
    uint32_t first_wanted, last_wanted;
    uint32_t last_frame, damaged_before_it;
    struct frame_faults faults;
};

/* At the true end, frames that are still open last until the process ended. At a gap, we know only of their past. */
static void finish_all(struct replayer *replayer, bool is_gap)
{
    struct replayed *replayed = replayer->processes;
    HASH_CLEAR(hh, replayer->processes);
    for (struct replayed *next; replayed; replayed = next) {
        next = replayed->hh.next;
        if (replayed->timeline) {
            const struct process *process = replayed->process;
            uint64_t end_ns = process->part == replayer->part && process->info->end_ns
                                  ? process->info->end_ns
                                  : replayer->part->info->written_ns;
            timeline_finish(replayed->timeline, is_gap ? replayed->last_ns : end_ns, false);
            timeline_free(replayed->timeline);
        }
        free(replayed);
    }
}

/* GPU records come in later frames than their launches, so the frames in between are read too. */
static bool find_wanted_frames(void *context, const struct frame_header *header)
{
    struct replayer *replayer = context;
    /* A little before, since a thread that was silent all through the wanted time is heard of only twice a second. */
    if (header->last_ns + NS_PER_S >= replayer->replay.from_ns && header->first_ns <= replayer->replay.to_ns) {
        replayer->first_wanted = replayer->first_wanted ? replayer->first_wanted : header->number;
        replayer->last_wanted = header->number;
    }
    return false;
}

static bool wants_frame(void *context, const struct frame_header *header)
{
    struct replayer *replayer = context;
    if (header->number < replayer->first_wanted || header->number > replayer->last_wanted)
        return false;
    if (header->number != replayer->last_frame + 1 || replayer->faults.damaged != replayer->damaged_before_it)
        finish_all(replayer, true);
    replayer->last_frame = header->number;
    replayer->damaged_before_it = replayer->faults.damaged;
    return true;
}

static void take_record(void *context, const Pb__Record *record)
{
    struct replayer *replayer = context;
    struct replayed *replayed;
    HASH_FIND(hh, replayer->processes, &record->process_id, sizeof record->process_id, replayed);
    if (!replayed) {
        replayed = allocate(1, sizeof *replayed);
        replayed->id = record->process_id;
        replayed->process = run_find_process(replayer->run, replayed->id);
        replayed->timeline =
            replayed->process ? replayer->replay.begin(replayer->replay.context, replayed->process) : NULL;
        HASH_ADD(hh, replayer->processes, id, sizeof replayed->id, replayed);
    }
    struct timeline *timeline = replayed->timeline;
    if (!timeline)
        return;
    for (size_t i = 0; i < record->n_names; i++)
        timeline_define(timeline, record->names[i]);
    struct time_span span = {0};
    if (record->restated && !timeline_knows_ring(timeline, record->restated->ring))
        timeline_apply(timeline, record->restated, &span);
    if (record->batch)
        timeline_apply(timeline, record->batch, &span);
    replayed->last_ns = span.last_ns > replayed->last_ns ? span.last_ns : replayed->last_ns;
    /* Nobody wants the summaries again, but taking them keeps the timeline small. */
    timeline_discard_summaries(timeline);
}

uint32_t replay_part(const struct run *run, const struct part *part, struct replay replay)
{
    struct replayer replayer = {.run = run, .part = part, .replay = replay};
    path_list segments = folder_list(part->path, DETAIL_PREFIX);
    ARRAY_EACH (segment, &segments)
        frames_read(*segment, UINT64_MAX, (struct frame_visitor){&replayer, find_wanted_frames, NULL},
                    &(struct frame_faults){0});
    ARRAY_EACH (segment, &segments)
        frames_read(*segment, UINT64_MAX, (struct frame_visitor){&replayer, wants_frame, take_record},
                    &replayer.faults);
    path_list_free(&segments);
    finish_all(&replayer, false);
    return replayer.faults.damaged + (replayer.faults.ends_mid_frame && !part->is_being_written);
}
