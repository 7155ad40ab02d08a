#include "tools/attach/tracee.h"

#include <elf.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "collector/support/host_process.h"
#include "proto/arch/clock.h"

enum {
    STOP_WITHIN_S = 5,
    SEARCH_BYTES = 64 << 10,
    SYSTEM_CALL_STOP = SIGTRAP | 0x80,
    OUR_STOP = SIGTRAP | PTRACE_EVENT_STOP << 8
};

static bool transfer(int request, pid_t tid, uintptr_t kind, void *bytes, size_t *size)
{
    struct iovec space = {bytes, *size};
    bool worked = ptrace(request, tid, kind, &space) == 0;
    *size = space.iov_len;
    return worked;
}

static bool move_registers(int request, pid_t tid, struct user_regs_struct *registers)
{
    return transfer(request, tid, NT_PRSTATUS, registers, &(size_t){sizeof *registers});
}

/* The kind of the thread's next stop, or a negative errno. SIGCHLD is blocked. */
static int await_stop(pid_t tid, uint64_t deadline_ns)
{
    sigset_t child;
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    for (int status;;) {
        pid_t changed = waitpid(tid, &status, __WALL | WNOHANG);
        if (changed)
            return changed > 0 && WIFSTOPPED(status) ? status >> 8 : -ESRCH;
        if (monotonic_ns() > deadline_ns)
            return -ETIMEDOUT;
        sigtimedwait(&child, NULL, &(struct timespec){.tv_nsec = 10 * NS_PER_MS});
    }
}

/* The file says "running", or gives the call's number and arguments, the stack pointer and the address. It is
 * empty if the thread has just ended, or may not be traced. */
bool thread_read_place(pid_t tid, struct thread_place *place)
{
    char *text = process_file(tid, "syscall"), *next = text;
    bool is_blocked = text && strchr(text, ' ');
    *place = (struct thread_place){.system_call = is_blocked ? strtol(text, &next, 10) : -1};
    if (place->system_call >= 0) {
        for (int i = 0; i < SYSTEM_CALL_ARGUMENTS; i++)
            place->arguments[i] = strtoull(next, &next, 16);
        place->address = strtoull(strrchr(text, ' '), NULL, 16);
    }
    free(text);
    return is_blocked;
}

/* The stop is not the one that we asked for. A signal of the job's own came first, and is passed on. */
static int let_go(pid_t tid, int stop)
{
    if (stop < 0)
        return stop;
    ptrace(PTRACE_DETACH, tid, 0, (uintptr_t)(stop >> 8 ? 0 : stop));
    return -EAGAIN;
}

static int await_our_stop(struct tracee *tracee, const struct thread_place *before)
{
    int stop = await_stop(tracee->tid, monotonic_ns() + STOP_WITHIN_S * NS_PER_S);
    if (stop != OUR_STOP || !move_registers(PTRACE_GETREGSET, tracee->tid, &tracee->registers))
        return let_go(tracee->tid, stop);
    registers_resume_interrupted_call(&tracee->registers, before);
    return 0;
}

static bool stands_before_system_call(const struct tracee *tracee)
{
    long code = ptrace(PTRACE_PEEKTEXT, tracee->tid, registers_address(&tracee->registers), 0);
    return memcmp(&code, SYSTEM_CALL_INSTRUCTION, SYSTEM_CALL_BYTES) == 0;
}

/* Lets the thread make the system call that it stands before, and stops it again at once. A kernel that rewinds keeps
 * the rest of what it knows of the call to itself, and forgets that when the thread runs our code. So this is done
 * twice. Before, it shows whether the call really waits, and turns a timed one into the call for the time that is left.
 * After, it lets a signal that came meanwhile interrupt the call. */
static int stop_in_own_call(struct tracee *tracee)
{
    uint64_t address = registers_address(&tracee->registers);
    struct user_regs_struct entry;
    move_registers(PTRACE_SETREGSET, tracee->tid, &tracee->registers);
    ptrace(PTRACE_SYSCALL, tracee->tid, 0, 0);
    /* It has one instruction to run, and may not be left with its signals blocked. */
    int stop = await_stop(tracee->tid, UINT64_MAX);
    if (tracee->is_borrowed)
        ptrace(PTRACE_SETSIGMASK, tracee->tid, sizeof tracee->signal_mask, &tracee->signal_mask);
    tracee->is_borrowed = false;
    if (stop != SYSTEM_CALL_STOP || !move_registers(PTRACE_GETREGSET, tracee->tid, &entry))
        return let_go(tracee->tid, stop);
    ptrace(PTRACE_INTERRUPT, tracee->tid, 0, 0);
    ptrace(PTRACE_CONT, tracee->tid, 0, 0);
    struct thread_place call = registers_place(&entry, true);
    int error = await_our_stop(tracee, &call);
    tracee->is_rewound = !error && registers_address(&tracee->registers) == address;
    return error;
}

int tracee_stop(struct tracee *tracee, pid_t tid)
{
    struct thread_place before;
    tracee->tid = tid;
    tracee->is_borrowed = tracee->is_rewound = false;
    if (ptrace(PTRACE_SEIZE, tid, 0, PTRACE_O_TRACESYSGOOD) != 0)
        return -errno;
    thread_read_place(tid, &before);
    ptrace(PTRACE_INTERRUPT, tid, 0, 0);
    int error = await_our_stop(tracee, &before);
    return !error && STOP_REWINDS_SYSTEM_CALL && stands_before_system_call(tracee) ? stop_in_own_call(tracee) : error;
}

static bool save_extended_state(struct tracee *tracee)
{
    for (const unsigned *kind = EXTENDED_STATE_KINDS; *kind; kind++) {
        tracee->extended_kind = *kind;
        tracee->extended_size = sizeof tracee->extended_state;
        if (transfer(PTRACE_GETREGSET, tracee->tid, *kind, tracee->extended_state, &tracee->extended_size))
            return true;
        if (errno != EINVAL)
            break;
    }
    return false;
}

bool tracee_borrow(struct tracee *tracee)
{
    uint64_t all = UINT64_MAX;
    tracee->is_borrowed = save_extended_state(tracee) &&
                          ptrace(PTRACE_GETSIGMASK, tracee->tid, sizeof all, &tracee->signal_mask) == 0 &&
                          ptrace(PTRACE_SETSIGMASK, tracee->tid, sizeof all, &all) == 0;
    return tracee->is_borrowed;
}

/* Registers are set only in this kind of stop, from which the kernel goes on to restart an interrupted call. */
static void return_to_our_stop(const struct tracee *tracee, bool is_running)
{
    ptrace(PTRACE_INTERRUPT, tracee->tid, 0, 0);
    if (!is_running)
        ptrace(PTRACE_CONT, tracee->tid, 0, 0);
    /* Without a bound: to let go of a thread that has our registers would crash the job. */
    for (int stop; (stop = await_stop(tracee->tid, UINT64_MAX)) >= 0 && stop >> 8 != PTRACE_EVENT_STOP;) {
        ptrace(PTRACE_INTERRUPT, tracee->tid, 0, 0);
        ptrace(PTRACE_CONT, tracee->tid, 0, (uintptr_t)(stop == SIGSTOP ? stop : 0));
    }
}

/* Runs the thread from `registers` until it has made the system call that ends at the address `until`, and gives that
 * call's result, or -ETIMEDOUT or -ESRCH. The end is known by a system call, and not by a trap or a fault, whose signal
 * would reset the job's handler for it. */
static long run_until(struct tracee *tracee, struct user_regs_struct registers, uint64_t until)
{
    if (!move_registers(PTRACE_SETREGSET, tracee->tid, &registers))
        return -ESRCH;
    uint64_t deadline_ns = monotonic_ns() + STOP_WITHIN_S * NS_PER_S;
    int stop = 0, ends_seen = 0;
    while (ends_seen < 2 && stop >= 0) {
        ptrace(PTRACE_SYSCALL, tracee->tid, 0, (uintptr_t)(stop == SIGSTOP ? stop : 0));
        stop = await_stop(tracee->tid, deadline_ns);
        if (stop == SYSTEM_CALL_STOP && move_registers(PTRACE_GETREGSET, tracee->tid, &registers))
            ends_seen += registers_address(&registers) == until;
        else if (stop > 0 && stop != SIGSTOP && stop >> 8 == 0)
            stop = -EFAULT; /* every other signal is blocked, so our code has faulted */
    }
    if (stop != -ESRCH)
        return_to_our_stop(tracee, stop == -ETIMEDOUT);
    return stop < 0 ? stop : registers_result(&registers);
}

uint64_t object_find_system_call(const struct image *image, const struct loaded_object *object)
{
    static uint8_t code[SEARCH_BYTES];
    for (uint64_t start = object->code_start; start + sizeof code <= object->code_end; start += sizeof code) {
        bool is_read = image_read(image, start, code, sizeof code);
        for (size_t offset = 0; is_read && offset + SYSTEM_CALL_BYTES <= sizeof code; offset += INSTRUCTION_ALIGNMENT)
            if (memcmp(code + offset, SYSTEM_CALL_INSTRUCTION, SYSTEM_CALL_BYTES) == 0)
                return start + offset;
    }
    return 0;
}

long tracee_system_call(struct tracee *tracee, uint64_t instruction, long number,
                        const uint64_t arguments[SYSTEM_CALL_ARGUMENTS])
{
    struct user_regs_struct registers = tracee->registers;
    registers_prepare_system_call(&registers, instruction, number, arguments);
    return run_until(tracee, registers, instruction + SYSTEM_CALL_BYTES);
}

long tracee_start_loader(struct tracee *tracee, uint64_t code, uint64_t data, uint64_t stack_top)
{
    struct user_regs_struct registers = tracee->registers;
    registers_prepare_loader(&registers, code, data, stack_top);
    long result = run_until(tracee, registers, code + ((uintptr_t)loader_thread - (uintptr_t)loader_code));
    return result < 0 ? result : 0;
}

void tracee_release(struct tracee *tracee)
{
    if (tracee->is_borrowed) {
        transfer(PTRACE_SETREGSET, tracee->tid, tracee->extended_kind, tracee->extended_state, &tracee->extended_size);
        if (!tracee->is_rewound)
            ptrace(PTRACE_SETSIGMASK, tracee->tid, sizeof tracee->signal_mask, &tracee->signal_mask);
        else if (stop_in_own_call(tracee) != 0)
            return;
    }
    move_registers(PTRACE_SETREGSET, tracee->tid, &tracee->registers);
    ptrace(PTRACE_DETACH, tracee->tid, 0, 0);
}
