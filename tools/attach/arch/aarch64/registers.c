#include "tools/attach/arch/registers.h"

#include <elf.h>
#include <errno.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>

enum {
    NUMBER_REGISTER = 8,
    LOADER_DATA_REGISTER = 19,
    FRAME_REGISTER = 29,
    LINK_REGISTER = 30,
    BRANCH_TYPE_BITS = 3 << 10, /* set between an indirect branch and its target, which must then be a landing pad */
    /* Sets of registers that older headers lack. */
    STREAMING_VECTORS = 0x40b,
    MATRIX = 0x40c,
    HOLDS_WHOLE_VECTORS = 1
};

/* Any system call discards what SVE adds to the plain vector registers. */
const unsigned EXTENDED_STATE_KINDS[] = {NT_ARM_SVE, NT_PRFPREG, 0};

const uint8_t SYSTEM_CALL_INSTRUCTION[] = {0x01, 0x00, 0x00, 0xd4};
const size_t SYSTEM_CALL_BYTES = sizeof SYSTEM_CALL_INSTRUCTION, INSTRUCTION_ALIGNMENT = 4;
const bool STOP_REWINDS_SYSTEM_CALL = true;

/* SME's streaming mode ends at a system call, and its matrix may be saved away at any call of a function. */
bool registers_can_be_saved(pid_t tid)
{
    struct {
        uint32_t size, largest_size;
        uint16_t length, largest_length, flags, unused;
    } vectors = {0}, matrix = {0};
    ptrace(PTRACE_GETREGSET, tid, (uintptr_t)STREAMING_VECTORS, &(struct iovec){&vectors, sizeof vectors});
    ptrace(PTRACE_GETREGSET, tid, (uintptr_t)MATRIX, &(struct iovec){&matrix, sizeof matrix});
    return !(vectors.flags & HOLDS_WHOLE_VECTORS) && matrix.size <= sizeof matrix;
}

uint64_t registers_address(const struct user_regs_struct *registers)
{
    return registers->pc;
}

long registers_result(const struct user_regs_struct *registers)
{
    return (long)registers->regs[0];
}

/* The result has taken the place of the first argument, of which ptrace shows no copy. */
void registers_resume_interrupted_call(struct user_regs_struct *registers, const struct thread_place *before)
{
    bool is_same_call =
        before->system_call == (long)registers->regs[NUMBER_REGISTER] && before->address == registers->pc &&
        memcmp(&before->arguments[1], &registers->regs[1], sizeof before->arguments - sizeof *before->arguments) == 0;
    if (is_same_call && before->system_call != SYS_close && registers_result(registers) == -EINTR) {
        registers->regs[0] = before->arguments[0];
        registers->pc -= SYSTEM_CALL_BYTES;
    }
}

struct thread_place registers_place(const struct user_regs_struct *registers, bool is_rewound)
{
    struct thread_place place = {registers->pc, is_rewound ? (long)registers->regs[NUMBER_REGISTER] : -1, {0}};
    memcpy(place.arguments, registers->regs, sizeof place.arguments);
    return place;
}

static void jump_to(struct user_regs_struct *registers, uint64_t address)
{
    registers->pc = address;
    registers->pstate &= ~(unsigned long long)BRANCH_TYPE_BITS;
}

void registers_prepare_system_call(struct user_regs_struct *registers, uint64_t instruction, long number,
                                   const uint64_t arguments[SYSTEM_CALL_ARGUMENTS])
{
    jump_to(registers, instruction);
    registers->regs[NUMBER_REGISTER] = (unsigned long long)number;
    memcpy(registers->regs, arguments, SYSTEM_CALL_ARGUMENTS * sizeof *arguments);
}

_Static_assert(offsetof(struct loader_data, thread) == 64 && offsetof(struct loader_data, entry_name) == 96 &&
                   offsetof(struct loader_data, path) == 128 && offsetof(struct loader_data, problem) == 224 &&
                   sizeof(struct loader_data) == 608,
               "the code below has these offsets");

/* x19 holds the address of the loader_data throughout. */
__asm__(".pushsection .rodata\n"
        ".balign 4\n"
        ".globl loader_code, loader_thread, loader_code_end\n"
        ".hidden loader_code, loader_thread, loader_code_end\n"
        "loader_code:\n"
        "    ldr x16, [x19]\n"
        "    blr x16\n" /* errno is the job's, and is put back */
        "    mov x20, x0\n"
        "    ldr w21, [x20]\n"
        "    add x0, x19, 64\n"
        "    mov x1, 0\n"
        "    adr x2, 0f\n"
        "    mov x3, x19\n"
        "    ldr x16, [x19, 8]\n"
        "    blr x16\n" /* pthread_create(&thread, NULL, loader_thread, data) */
        "    str w0, [x19, 80]\n"
        "    str w21, [x20]\n"
        "    mov x8, 172\n" /* getpid, which only marks the end */
        "    svc 0\n"
        "loader_thread:\n"
        "0:  stp x29, x30, [sp, -32]!\n"
        "    mov x29, sp\n"
        "    stp x19, x20, [sp, 16]\n"
        "    mov x19, x0\n"
        "    ldr x16, [x19, 16]\n"
        "    blr x16\n"
        "    ldr x16, [x19, 24]\n"
        "    blr x16\n" /* pthread_detach(pthread_self()) */
        "    add x0, x19, 128\n"
        "    mov w1, 2\n"
        "    ldr x16, [x19, 32]\n"
        "    blr x16\n" /* dlopen(path, RTLD_NOW) */
        "    mov x20, x0\n"
        "    ldr x0, [x19, 72]\n"
        "    ldr x16, [x19, 56]\n"
        "    blr x16\n" /* close(library_fd) */
        "    cbz x20, 1f\n"
        "    mov x0, x20\n"
        "    add x1, x19, 96\n"
        "    ldr x16, [x19, 40]\n"
        "    blr x16\n" /* dlsym(handle, entry_name) */
        "    cbnz x0, 2f\n"
        "1:  ldr x0, [x19, 48]\n" /* dlerror(), in place of the entry */
        "2:  blr x0\n"
        "    cbz x0, 4f\n"
        "    add x1, x19, 224\n"
        "    add x2, x1, 383\n"
        "3:  ldrb w3, [x0], 1\n" /* either gives a message or NULL, which is copied to `problem` */
        "    strb w3, [x1], 1\n"
        "    cmp x1, x2\n"
        "    b.eq 4f\n"
        "    cbnz w3, 3b\n"
        "4:  add x1, x19, 88\n"
        "    mov x0, 1\n"
        "    stlr x0, [x1]\n" /* has_finished, which may not be seen before the message */
        "    ldp x19, x20, [sp, 16]\n"
        "    ldp x29, x30, [sp], 32\n"
        "    ret\n"
        "loader_code_end:\n"
        ".popsection\n");

void registers_prepare_loader(struct user_regs_struct *registers, uint64_t code, uint64_t data, uint64_t stack_top)
{
    jump_to(registers, code);
    registers->regs[LOADER_DATA_REGISTER] = data;
    registers->regs[FRAME_REGISTER] = registers->regs[LINK_REGISTER] = 0;
    registers->sp = stack_top;
}
