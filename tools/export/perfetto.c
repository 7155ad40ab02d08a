/* Laying out the trace: a group for each rank, the wanted time of each process, and the replays. */
#include "collector/store/replay.h"
#include "collector/timeline/text.h"
#include "tools/analysis/profile.h"
#include "tools/export/exporter.h"
#include "tools/terminal.h"

enum {
    MAX_LANES = 256,
    FIRST_MADE_UP_ID = 1 << 23
};

struct taken_id {
    int32_t id;
    UT_hash_handle hh;
};

/* The real pid or tid where that is free. Hosts and containers repeat them, and Perfetto would merge the repeats. */
int32_t export_unique_id(struct exporter *exporter, uint32_t wanted)
{
    struct taken_id *taken;
    int32_t id = wanted < FIRST_MADE_UP_ID ? (int32_t)wanted : 0;
    HASH_FIND_INT(exporter->taken_ids, &id, taken);
    if (taken || !id)
        id = FIRST_MADE_UP_ID + (int32_t)HASH_COUNT(exporter->taken_ids);
    taken = allocate(1, sizeof *taken);
    taken->id = id;
    HASH_ADD_INT(exporter->taken_ids, id, taken);
    return id;
}

uint64_t export_group_track(struct exported_process *process)
{
    struct exported_process *group = process->group;
    if (!group->track) {
        const struct process *owner = group->member->process;
        const char *host = group->exporter->job->run->host_count > 1 ? phrase(" on %s", process_host(owner)) : "";
        group->pid = export_unique_id(group->exporter, owner->info->pid);
        group->track = packets_process_track(group->exporter->packets, group->pid,
                                             phrase("%s%s", member_title(group->member), host));
    }
    return group->track;
}

const char *export_prefix(const struct exported_process *process)
{
    const struct member *member = process->member;
    return process->group == process     ? ""
           : member->role == ROLE_WORKER ? phrase("worker %u ", member->process->info->status->worker_id)
                                         : phrase("process %u ", member->process->info->pid);
}

uint64_t export_time(const struct exported_process *process, uint64_t time_ns)
{
    time_ns = time_ns < process->from_ns ? process->from_ns : time_ns > process->to_ns ? process->to_ns : time_ns;
    return job_time(process->exporter->job, process->member->process, time_ns);
}

uint64_t export_lane(struct exported_process *process, lanes *all, const char *name, uint64_t start_ns, uint64_t end_ns)
{
    struct lane *free_lane = NULL;
    for (size_t i = 0; i < all->count && i < MAX_LANES && !free_lane; i++)
        free_lane = all->items[i].busy_until_ns <= start_ns ? &all->items[i] : NULL;
    if (!free_lane) {
        free_lane = ARRAY_PUSH(all);
        free_lane->track = packets_track(process->exporter->packets, export_group_track(process), name);
    }
    free_lane->busy_until_ns = end_ns;
    return free_lane->track;
}

static void write_steps(struct exported_process *process)
{
    const struct selection *selection = &process->exporter->job->selection;
    const struct process *stored = process->member->process;
    struct packets *packets = process->exporter->packets;
    uint64_t track = 0;
    for (size_t index = selection->first_step;
         index < stored->steps.count && (!selection->has_steps || index < selection->end_step); index++) {
        const struct step *step = &stored->steps.items[index];
        if (!step->end_ns)
            continue;
        track = track ? track
                      : packets_track(packets, export_group_track(process), phrase("%ssteps", export_prefix(process)));
        char name[32];
        snprintf(name, sizeof name, "step %zu", index);
        struct slice slice = {
            .track = track, .start_ns = export_time(process, step->start_ns), .category = "step", .name = name};
        packets_slice_begin(packets, &slice);
        packets_slice_end(packets, track, export_time(process, step->end_ns));
    }
}

static struct exported_process *exported_of(struct exporter *exporter, const struct process *process)
{
    ARRAY_EACH (member, &exporter->job->members)
        if (member->process == process && member->is_selected)
            return &exporter->processes[member - exporter->job->members.items];
    return NULL;
}

static struct timeline *new_timeline(struct exported_process *process, struct timeline_observer observer)
{
    observer.context = process;
    process->timeline_count++;
    process->resumed_ns = process->written_ns;
    const Pb__Process *info = process->member->process->info;
    return timeline_new(info->pid, info->step_marker ? info->step_marker : "", observer);
}

static struct timeline *begin_collecting(void *exporter, const struct process *stored)
{
    struct exported_process *process = stored->gpu.count ? exported_of(exporter, stored) : NULL;
    return process ? new_timeline(process, (struct timeline_observer){.gpu_operation = export_keep_operation}) : NULL;
}

static struct timeline *begin_writing(void *exporter, const struct process *stored)
{
    struct exported_process *process = exported_of(exporter, stored);
    struct timeline_observer observer = {
        .frame_ends = export_frame, .range_ends = export_range, .mark = export_mark, .gpu_memory = export_memory};
    return process ? new_timeline(process, observer) : NULL;
}

static void replay_all(struct exporter *exporter, struct timeline *(*begin)(void *, const struct process *))
{
    const struct job *job = exporter->job;
    exporter->result.damaged_frames = 0;
    ARRAY_EACH (part, &job->run->parts) {
        struct replay replay = {.context = exporter, .from_ns = UINT64_MAX, .begin = begin};
        for (const struct exported_process *process = exporter->processes;
             process < exporter->processes + job->members.count; process++) {
            if (process->member->is_selected && process->member->process->part->host == (*part)->host) {
                replay.from_ns = process->from_ns < replay.from_ns ? process->from_ns : replay.from_ns;
                replay.to_ns = process->to_ns > replay.to_ns ? process->to_ns : replay.to_ns;
            }
        }
        if (replay.to_ns && (*part)->age == job->attempts.items[job->attempt].age)
            exporter->result.damaged_frames += replay_part(job->run, *part, replay);
    }
}

static void set_up_process(struct exporter *exporter, size_t index)
{
    const struct job *job = exporter->job;
    const struct member *member = &job->members.items[index];
    struct exported_process *process = &exporter->processes[index];
    const struct rank *rank = member->rank;
    ARRAY_EACH (other, &job->ranks)
        if (!rank && other->process->part->host == member->process->part->host)
            rank = other;
    struct scope scope = job->selection.has_steps && rank
                             ? scope_in_time(rank->process, job->selection.first_step, job->selection.end_step)
                             : WHOLE_RUN;
    *process = (struct exported_process){
        .exporter = exporter, .member = member, .from_ns = scope.from_ns, .to_ns = scope.to_ns};
    struct exported_process *group = member->rank ? exported_of(exporter, member->rank->process) : NULL;
    process->group = group ? group : process;
}

struct export_result export_perfetto(const struct job *job, bool folds, FILE *out)
{
    size_t count = job->members.count;
    struct exporter exporter = {.job = job,
                                .folds = folds,
                                .packets = packets_begin(out),
                                .processes = allocate(count, sizeof *exporter.processes)};
    bool has_gpu_work = false;
    for (size_t i = 0; i < count; i++) {
        set_up_process(&exporter, i);
        has_gpu_work |= job->members.items[i].is_selected && job->members.items[i].process->gpu.count;
    }
    ARRAY_EACH (rank, &job->ranks)
        if (rank->is_selected)
            export_group_track(exported_of(&exporter, rank->process));

    if (has_gpu_work)
        replay_all(&exporter, begin_collecting);
    for (size_t i = 0; i < count; i++) {
        export_index_operations(&exporter.processes[i]);
        exporter.processes[i].timeline_count = 0;
        if (job->members.items[i].is_selected)
            write_steps(&exporter.processes[i]);
    }
    replay_all(&exporter, begin_writing);
    for (size_t i = 0; i < count; i++) {
        export_streams(&exporter.processes[i]);
        export_threads_free(&exporter.processes[i]);
    }

    struct taken_id *taken = exporter.taken_ids;
    HASH_CLEAR(hh, exporter.taken_ids);
    for (struct taken_id *next; taken; taken = next) {
        next = taken->hh.next;
        free(taken);
    }
    export_texts_free(&exporter);
    packets_end(exporter.packets);
    free(exporter.processes);
    return exporter.result;
}
