/* The host's side of the trace: a track of frames for each thread, and beside it one for each domain of ranges.
 *
 * A slice is begun only when it, or one inside it, ends within the wanted time. By then all is known about it. */
#include "collector/timeline/text.h"
#include "tools/export/exporter.h"
#include "tools/terminal.h"

struct range_track {
    uint32_t domain;
    uint64_t track;
};

struct exported_thread {
    uint32_t tid;
    uint64_t track;
    ARRAY(struct range_track) range_tracks;
};

static struct exported_thread *exported_thread(struct exported_process *process, struct thread *thread)
{
    struct exported_thread *known = thread->observer_data;
    if (known && known->tid == thread->tid)
        return known;
    /* After a gap in the detail, a thread goes on in its old tracks. */
    for (size_t i = 0; process->timeline_count > 1 && i < process->threads.count; i++)
        if (process->threads.items[i]->tid == thread->tid)
            return thread->observer_data = process->threads.items[i];
    known = allocate(1, sizeof *known);
    known->tid = thread->tid;
    return thread->observer_data = *ARRAY_PUSH(&process->threads) = known;
}

static const char *thread_title(const struct exported_process *process, const struct thread *thread)
{
    bool is_main = thread->tid == process->member->process->info->pid;
    return phrase("%s%s", export_prefix(process), is_main ? "MainThread" : thread->name ? thread->name : "thread");
}

static uint64_t frame_track(struct exported_process *process, struct thread *thread)
{
    struct exported_thread *exported = exported_thread(process, thread);
    if (!exported->track) {
        export_group_track(process);
        bool is_main = process->group == process && thread->tid == process->member->process->info->pid;
        int32_t tid = is_main ? process->pid : export_unique_id(process->exporter, thread->tid);
        exported->track =
            packets_thread_track(process->exporter->packets, process->group->pid, tid, thread_title(process, thread));
    }
    return exported->track;
}

static const char *native_stack_text(const struct thread *thread)
{
    static ARRAY(char) text;
    text.count = 0;
    ARRAY_EACH (frame, &thread->native_frames) {
        size_t used = text.count, length = strlen((*frame)->text);
        ARRAY_EXTEND(&text, used + length + 1);
        memcpy(text.items + used, (*frame)->text, length);
        text.items[used + length] = frame + 1 < thread->native_frames.items + thread->native_frames.count ? '\n' : '\0';
    }
    return text.count ? text.items : NULL;
}

static uint64_t start_time(const struct exported_process *process, uint64_t start_ns)
{
    return export_time(process, start_ns > process->resumed_ns ? start_ns : process->resumed_ns);
}

static void end_slice(struct exported_process *process, uint64_t track, uint64_t end_ns)
{
    process->written_ns = end_ns > process->written_ns ? end_ns : process->written_ns;
    packets_slice_end(process->exporter->packets, track, export_time(process, end_ns));
}

static void begin_frame(struct exported_process *process, struct thread *thread, struct frame *frame, uint64_t track)
{
    const struct name *name = frame->name;
    struct slice slice = {.track = track, .start_ns = start_time(process, frame->entered_ns), .name = name->text};
    slice.category = name->kind == PB__NAME_KIND__NAME_PYTHON ? "python"
                     : name->kind == PB__NAME_KIND__NAME_GC   ? "gc"
                                                              : "cuda";
    char *module_title = name->module[0] ? text_format("nn.Module: %s", name->module) : NULL;
    slice.name = module_title ? module_title : slice.name;
    slice_annotate(&slice, "file", name->file);
    if (name->line)
        slice_annotate_number(&slice, "line", name->line);
    if (frame->line)
        slice_annotate_number(&slice, "called_at_line", frame->line);
    if (frame == top_frame(thread))
        slice_annotate(&slice, "native_stack", native_stack_text(thread));
    if (frame->launch)
        slice.flows_out = export_flows_of_launch(process, frame->launch, &slice.flow_out_count);
    packets_slice_begin(process->exporter->packets, &slice);
    process->exporter->result.slices++;
    frame->seen = true;
    free(slice.flows_out);
    free(module_title);
}

static bool is_wanted(const struct exported_process *process, uint64_t start_ns, uint64_t end_ns)
{
    return end_ns > process->from_ns && end_ns > process->resumed_ns && start_ns < process->to_ns &&
           process->resumed_ns < process->to_ns;
}

void export_frame(void *context, struct thread *thread)
{
    struct exported_process *process = context;
    struct frame *top = top_frame(thread), *frame = top;
    bool is_folded = process->exporter->folds && (top[-1].context & top->context & FOLDED);
    if (!top->seen && (is_folded || !is_wanted(process, top->entered_ns, thread->now)))
        return;
    uint64_t track = frame_track(process, thread);
    while (frame > thread->frames && !frame->seen)
        frame--;
    while (++frame <= top)
        begin_frame(process, thread, frame, track);
    end_slice(process, track, thread->now);
}

static const char *domain_title(uint32_t domain)
{
    return domain == DOMAIN_LABEL      ? "label"
           : domain == DOMAIN_ACTION   ? "action"
           : domain == DOMAIN_OPERATOR ? "operator"
                                       : "nvtx";
}

static uint64_t range_track(struct exported_process *process, struct thread *thread, uint32_t domain)
{
    struct exported_thread *exported = exported_thread(process, thread);
    ARRAY_EACH (known, &exported->range_tracks)
        if (known->domain == domain)
            return known->track;
    const char *title = phrase("%s %u: %s", thread_title(process, thread), thread->tid, domain_title(domain));
    uint64_t track = packets_track(process->exporter->packets, export_group_track(process), title);
    *ARRAY_PUSH(&exported->range_tracks) = (struct range_track){domain, track};
    return track;
}

static void begin_range(struct exported_process *process, const struct open_range *range, uint64_t track)
{
    struct slice slice = {.track = track,
                          .start_ns = start_time(process, range->start_ns),
                          .category = domain_title(range->domain),
                          .name = range->text};
    packets_slice_begin(process->exporter->packets, &slice);
    process->exporter->result.slices++;
}

void export_range(void *context, struct thread *thread, const struct open_range *range, uint64_t end_ns)
{
    struct exported_process *process = context;
    if (!range->seen && !is_wanted(process, range->start_ns, end_ns))
        return;
    uint64_t track;
    if (thread) {
        track = range_track(process, thread, range->domain);
        for (struct open_range *open = thread->ranges.items; open <= range; open++) {
            if (open->domain == range->domain && !open->seen)
                begin_range(process, open, track);
            open->seen |= open->domain == range->domain;
        }
    } else {
        char *title = text_format("%snvtx ranges", export_prefix(process));
        track = export_lane(process, &process->started_ranges, title, range->start_ns, end_ns);
        free(title);
        begin_range(process, range, track);
    }
    end_slice(process, track, end_ns);
}

void export_mark(void *context, struct thread *thread, const char *text)
{
    struct exported_process *process = context;
    if (!is_wanted(process, thread->now, thread->now))
        return;
    struct slice slice = {.track = range_track(process, thread, DOMAIN_NVTX_DEFAULT),
                          .start_ns = export_time(process, thread->now),
                          .category = "nvtx",
                          .name = text};
    packets_instant(process->exporter->packets, &slice);
    process->exporter->result.slices++;
}

void export_threads_free(struct exported_process *process)
{
    ARRAY_EACH (thread, &process->threads) {
        ARRAY_FREE(&(*thread)->range_tracks);
        free(*thread);
    }
    ARRAY_FREE(&process->threads);
    ARRAY_FREE(&process->started_ranges);
}
