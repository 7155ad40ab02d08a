/* Borrowing one thread of another process through ptrace, and giving it back exactly as it was. */
#pragma once

#include <signal.h>
#include <stdint.h>

#include "tools/attach/arch/registers.h"
#include "tools/attach/image.h"

enum {
    EXTENDED_STATE_BYTES = 64 << 10
};

struct tracee {
    pid_t tid;
    bool is_borrowed;
    bool is_rewound; /* it was waiting, and stands before that system call: see STOP_REWINDS_SYSTEM_CALL */
    struct user_regs_struct registers;
    uint64_t signal_mask;
    unsigned extended_kind;
    size_t extended_size;
    uint8_t extended_state[EXTENDED_STATE_BYTES]; /* floating-point and vector registers */
};

/* The system call that a thread is in, without stopping it. Returns false if it is running, or cannot be read. */
bool thread_read_place(pid_t tid, struct thread_place *place);

/* Returns 0 or a negative errno: -EAGAIN if the thread did not stop for us, and runs on. */
int tracee_stop(struct tracee *tracee, pid_t tid);

/* Saves all that running our code would change, and blocks the thread's signals. */
bool tracee_borrow(struct tracee *tracee);

void tracee_release(struct tracee *tracee);

/* The address of an instruction that makes a system call, in the object's code, or 0. */
uint64_t object_find_system_call(const struct image *image, const struct loaded_object *object);

/* Makes a system call by that instruction. Returns its result or a negative errno. */
long tracee_system_call(struct tracee *tracee, uint64_t instruction, long number,
                        const uint64_t arguments[SYSTEM_CALL_ARGUMENTS]);

/* Runs a copy of loader_code, on a stack of its own. Returns 0 or a negative errno. */
long tracee_start_loader(struct tracee *tracee, uint64_t code, uint64_t data, uint64_t stack_top);
