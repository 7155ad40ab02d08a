#include "proto/arch/machine.h"

/* C has no way to set x8 but to take a result by value, which may move it. A branch through x16 may land on `bti c`. */
__asm__(".pushsection .text\n"
        ".balign 4\n"
        ".globl machine_call_for_object\n"
        ".hidden machine_call_for_object\n"
        ".type machine_call_for_object, %function\n"
        "machine_call_for_object:\n"
        "    hint 34\n"
        "    mov x8, x0\n"
        "    mov w0, w1\n"
        "    mov x16, x2\n"
        "    br x16\n"
        ".size machine_call_for_object, . - machine_call_for_object\n"
        ".popsection\n");
