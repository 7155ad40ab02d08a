#include "tools/attach/arch/registers.h"

#include <elf.h>
#include <errno.h>
#include <sys/syscall.h>

enum {
    /* The kernel's own results for a call that it will begin again. */
    FIRST_RESTART = 512,
    RESTART_UNLESS_HANDLED = 514,
    LAST_RESTART = 516,
    DIRECTION_FLAG = 1 << 10
};

const unsigned EXTENDED_STATE_KINDS[] = {NT_X86_XSTATE, 0};

const uint8_t SYSTEM_CALL_INSTRUCTION[] = {0x0f, 0x05};
const size_t SYSTEM_CALL_BYTES = sizeof SYSTEM_CALL_INSTRUCTION, INSTRUCTION_ALIGNMENT = 1;
const bool STOP_REWINDS_SYSTEM_CALL = false;

bool registers_can_be_saved(pid_t tid)
{
    (void)tid;
    return true;
}

uint64_t registers_address(const struct user_regs_struct *registers)
{
    return registers->rip;
}

long registers_result(const struct user_regs_struct *registers)
{
    return (long)registers->rax;
}

void registers_resume_interrupted_call(struct user_regs_struct *registers, const struct thread_place *before)
{
    (void)before;
    if ((long)registers->orig_rax >= 0 && registers->orig_rax != SYS_close && registers_result(registers) == -EINTR)
        registers->rax = (unsigned long long)-RESTART_UNLESS_HANDLED;
}

struct thread_place registers_place(const struct user_regs_struct *registers, bool is_rewound)
{
    (void)is_rewound;
    const struct user_regs_struct *r = registers;
    bool was_waiting = registers_result(r) <= -FIRST_RESTART && registers_result(r) >= -LAST_RESTART;
    return (struct thread_place){
        r->rip, was_waiting ? (long)r->orig_rax : -1, {r->rdi, r->rsi, r->rdx, r->r10, r->r8, r->r9}};
}

static void jump_to(struct user_regs_struct *registers, uint64_t address)
{
    registers->rip = address;
    registers->orig_rax = (unsigned long long)-1; /* or the kernel would step back, to restart the thread's own call */
    registers->eflags &= ~(unsigned long long)DIRECTION_FLAG;
}

void registers_prepare_system_call(struct user_regs_struct *registers, uint64_t instruction, long number,
                                   const uint64_t arguments[SYSTEM_CALL_ARGUMENTS])
{
    jump_to(registers, instruction);
    registers->rax = (unsigned long long)number;
    registers->rdi = arguments[0];
    registers->rsi = arguments[1];
    registers->rdx = arguments[2];
    registers->r10 = arguments[3];
    registers->r8 = arguments[4];
    registers->r9 = arguments[5];
}

_Static_assert(offsetof(struct loader_data, thread) == 64 && offsetof(struct loader_data, entry_name) == 96 &&
                   offsetof(struct loader_data, path) == 128 && offsetof(struct loader_data, problem) == 224 &&
                   sizeof(struct loader_data) == 608,
               "the code below has these offsets");

/* rbx holds the address of the loader_data throughout. */
__asm__(".pushsection .rodata\n"
        ".globl loader_code, loader_thread, loader_code_end\n"
        ".hidden loader_code, loader_thread, loader_code_end\n"
        "loader_code:\n"
        "    call *0(%rbx)\n" /* errno is the job's, and is put back */
        "    mov %rax, %r12\n"
        "    mov (%r12), %r13d\n"
        "    lea 64(%rbx), %rdi\n"
        "    xor %esi, %esi\n"
        "    lea loader_thread(%rip), %rdx\n"
        "    mov %rbx, %rcx\n"
        "    call *8(%rbx)\n" /* pthread_create(&thread, NULL, loader_thread, data) */
        "    mov %eax, 80(%rbx)\n"
        "    mov %r13d, (%r12)\n"
        "    mov $39, %eax\n" /* getpid, which only marks the end */
        "    syscall\n"
        "loader_thread:\n"
        "    endbr64\n"
        "    push %rbx\n"
        "    mov %rdi, %rbx\n"
        "    call *16(%rbx)\n"
        "    mov %rax, %rdi\n"
        "    call *24(%rbx)\n" /* pthread_detach(pthread_self()) */
        "    lea 128(%rbx), %rdi\n"
        "    mov $2, %esi\n"
        "    call *32(%rbx)\n" /* dlopen(path, RTLD_NOW) */
        "    mov %rax, 64(%rbx)\n"
        "    mov 72(%rbx), %rdi\n"
        "    call *56(%rbx)\n" /* close(library_fd) */
        "    mov 64(%rbx), %rdi\n"
        "    test %rdi, %rdi\n"
        "    jz 1f\n"
        "    lea 96(%rbx), %rsi\n"
        "    call *40(%rbx)\n" /* dlsym(handle, entry_name) */
        "    test %rax, %rax\n"
        "    jnz 2f\n"
        "1:  mov 48(%rbx), %rax\n" /* dlerror(), in place of the entry */
        "2:  call *%rax\n"
        "    xor %ecx, %ecx\n"
        "    test %rax, %rax\n"
        "    jz 4f\n"
        "3:  mov (%rax,%rcx), %dl\n" /* either gives a message or NULL, which is copied to `problem` */
        "    mov %dl, 224(%rbx,%rcx)\n"
        "    inc %ecx\n"
        "    cmp $383, %ecx\n"
        "    je 4f\n"
        "    test %dl, %dl\n"
        "    jnz 3b\n"
        "4:  movq $1, 88(%rbx)\n"
        "    pop %rbx\n"
        "    ret\n"
        "loader_code_end:\n"
        ".popsection\n");

void registers_prepare_loader(struct user_regs_struct *registers, uint64_t code, uint64_t data, uint64_t stack_top)
{
    jump_to(registers, code);
    registers->rbx = data;
    registers->rsp = stack_top;
}
