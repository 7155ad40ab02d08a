#include "preload/sources/cuda/coverage.h"

#include "preload/recorder/recorder.h"

static _Atomic bool is_covered;

static struct writer *own_writer(void)
{
    struct writer *writer = recorder_writer();
    if (writer)
        writer_send_last(writer);
    return writer;
}

static void write_number(struct writer *writer, enum note_type type, uint64_t number)
{
    if (writer)
        writer_note(writer, type, &number, 1, NULL, 0);
}

void coverage_starts_with_driver(void)
{
    is_covered = true;
    write_number(recorder_writer(), NOTE_GPU_TRACING, GPU_TRACING_STARTS);
}

void coverage_stops_at_once(void)
{
    if (atomic_exchange(&is_covered, false))
        write_number(recorder_writer(), NOTE_GPU_TRACING, GPU_TRACING_STOPS);
}

void coverage_resumes(void)
{
    is_covered = true;
    write_number(own_writer(), NOTE_GPU_TRACING, GPU_TRACING_RESUMES);
}

void coverage_stops(void)
{
    if (atomic_exchange(&is_covered, false))
        write_number(own_writer(), NOTE_GPU_TRACING, GPU_TRACING_STOPS);
}

bool coverage_has_stopped(void)
{
    return !is_covered;
}

void coverage_follows_all_records(void)
{
    struct writer *writer = own_writer();
    if (writer)
        writer_mark_handover(writer);
}

void coverage_is_complete_until(uint64_t time_ns)
{
    struct writer *writer = own_writer();
    write_number(writer, NOTE_GPU_HELD, monotonic_ns() - time_ns);
}
