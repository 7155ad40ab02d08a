/* Borrowing one thread of another process through ptrace, and giving it back exactly as it was. */
#pragma once

#include <signal.h>
#include <stdint.h>
#include <sys/user.h>

#include "tools/attach/image.h"

enum {
    EXTENDED_STATE_BYTES = 64 << 10,
    SYSTEM_CALL_ARGUMENTS = 6
};

struct tracee {
    pid_t tid;
    bool is_borrowed;
    struct user_regs_struct registers;
    uint64_t signal_mask;
    size_t extended_size;
    uint8_t extended_state[EXTENDED_STATE_BYTES]; /* floating-point and vector registers */
};

/* Where a stopped thread is. */
struct thread_place {
    uint64_t address;
    long system_call; /* the one that it was waiting in, or -1 */
    uint64_t arguments[SYSTEM_CALL_ARGUMENTS];
};

/* Returns 0 or a negative errno: -EAGAIN if the thread did not stop for us, and runs on. */
int tracee_stop(struct tracee *tracee, pid_t tid);

/* Saves all that running our code would change, and blocks the thread's signals. */
bool tracee_borrow(struct tracee *tracee);

/* Runs the thread from `registers` until it has made the system call that ends at the address `until`, and gives that
 * call's result, or -ETIMEDOUT or -ESRCH. */
long tracee_run(struct tracee *tracee, struct user_regs_struct registers, uint64_t until);

void tracee_release(struct tracee *tracee);

/* The rest depends on the processor. */

extern const unsigned EXTENDED_STATE_KIND;

struct thread_place tracee_place(const struct tracee *tracee);

/* A stop makes some system calls fail with EINTR, though no signal came. Makes such a one begin again instead. */
void registers_resume_interrupted_call(struct user_regs_struct *registers);

/* For a thread that is stopped at either end of a system call. */
uint64_t registers_address(const struct user_regs_struct *registers);
long registers_result(const struct user_regs_struct *registers);

/* The address of an instruction that makes a system call, in the object's code, or 0. */
uint64_t object_find_system_call(const struct image *image, const struct loaded_object *object);

/* Makes a system call by that instruction. Returns its result or a negative errno. */
long tracee_system_call(struct tracee *tracee, uint64_t instruction, long number,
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

/* Runs anywhere. On the borrowed thread it only starts a new one, and that one loads the library and calls its entry.
 */
extern const uint8_t loader_code[], loader_code_end[];

/* Runs a copy of that code, on a stack of its own. Returns 0 or a negative errno. */
long tracee_start_loader(struct tracee *tracee, uint64_t code, uint64_t data, uint64_t stack_top);
