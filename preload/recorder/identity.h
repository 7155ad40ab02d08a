/* What this process tells the collector about itself. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "proto/wire.pb-c.h"

/* Fixed while the process records. */
struct identity {
    uint64_t process, parent;
    uint64_t start_tick;
    bool uses_tsc;
    bool is_attached;      /* recording began after the process had */
    bool runs_own_command; /* `python -c`, typed by the user and not by multiprocessing */
    uint16_t arguments;    /* a digest */
    char script[256];
    char python[32];
};

extern struct identity identity;

void identity_load(int argc, char **argv, bool is_python);
void identity_begin_recording(void);

/* getenv() races with setenv(), so this runs on the job's own threads, at the start and after Python has changed the
 * environment, or else while the GIL keeps Python from doing so. */
void identity_read_launcher_variables(void);

void identity_set_process_group(uint32_t rank, uint32_t size);
void identity_set_worker(uint32_t worker_id);
bool identity_is_worker(void);
void identity_set_gil_is_held(bool is_held);
void identity_set_has_no_gil(bool has_none);

void identity_fill_hello(Pb__Hello *hello);

/* Whether anything but the counters has changed since the last identity_status(). */
bool identity_has_news(void);

/* For the sender. The result stands until the next call. */
Pb__Status *identity_status(void);
