/* The registers and the machine code of an injection. Each processor's folder implements this. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>
#include <sys/user.h>

enum {
    SYSTEM_CALL_ARGUMENTS = 6
};

/* Where a stopped thread is. */
struct thread_place {
    uint64_t address;
    long system_call; /* the one that it was waiting in, or -1 */
    uint64_t arguments[SYSTEM_CALL_ARGUMENTS];
};

/* The sets, for PTRACE_GETREGSET, of the floating-point and vector registers, up to a 0. The first that the machine has
 * holds them all. */
extern const unsigned EXTENDED_STATE_KINDS[];

/* False while the stopped thread uses registers that are in no such set. */
bool registers_can_be_saved(pid_t tid);

extern const uint8_t SYSTEM_CALL_INSTRUCTION[];
extern const size_t SYSTEM_CALL_BYTES, INSTRUCTION_ALIGNMENT;

/* Whether the kernel shows a thread that was stopped in a wait as one that is about to make that system call. */
extern const bool STOP_REWINDS_SYSTEM_CALL;

struct thread_place registers_place(const struct user_regs_struct *registers, bool is_rewound);

/* A stop makes some system calls fail with EINTR, though no signal came. Makes such a one begin again instead.
 * `before` is the call that the thread was last seen in. */
void registers_resume_interrupted_call(struct user_regs_struct *registers, const struct thread_place *before);

/* For a thread that is stopped at either end of a system call. */
uint64_t registers_address(const struct user_regs_struct *registers);
long registers_result(const struct user_regs_struct *registers);

/* Sets them to make a system call by the instruction at that address. */
void registers_prepare_system_call(struct user_regs_struct *registers, uint64_t instruction, long number,
                                   const uint64_t arguments[SYSTEM_CALL_ARGUMENTS]);

/* What the loader code reads and writes, in the other process. */
struct loader_data {
    uint64_t errno_location, pthread_create, pthread_self, pthread_detach, dlopen, dlsym, dlerror, close;
    uint64_t thread;
    int64_t library_fd; /* closed once the library is loaded */
    int64_t start_error;
    uint64_t has_finished;
    char entry_name[32], path[96], problem[384];
};

/* Runs anywhere. On the borrowed thread it only starts a new one, and ends with a system call. The new one begins just
 * behind that, at loader_thread, loads the library and calls its entry. */
extern const uint8_t loader_code[], loader_thread[], loader_code_end[];

/* Sets them to run a copy of that code, on a stack of its own. */
void registers_prepare_loader(struct user_regs_struct *registers, uint64_t code, uint64_t data, uint64_t stack_top);
