/* What the files of the hang watch share. */
#pragma once

#include "collector/server/model/server.h"

struct hang_watch {
    uint64_t looked_ns, progress_ns, work_ns;
    uint64_t due_from_ns;       /* no progress was due before this */
    uint64_t trainer_ended_ns;  /* when a process that had trained last ended */
    uint64_t since_ns, seen_ns; /* of the present pause; 0 without one */
    uint32_t ended_ranks;       /* since the last progress */
    Pb__PauseKind kind;
    bool is_told, has_stepped, someone_failed;
    uint64_t told_place; /* where the job was last said to be at work */
};

/* hang_lines.c: for the job's log. The first two return whether they have said anything. */
bool hangs_tell_of_hang(const struct host_job *job, const struct hang_watch *watch, uint64_t now_ns);
bool hangs_tell_of_work(const struct host_job *job, struct hang_watch *watch, uint64_t limit_ns, uint64_t now_ns);
void hangs_tell_of_stall(const struct host_job *job, uint64_t length_ns);

/* hang_stacks.c */
void hangs_take_stacks(struct client *client, const struct hang_watch *watch, Pb__Stacks *stacks, uint64_t now_ns);
