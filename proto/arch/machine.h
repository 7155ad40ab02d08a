/* All that the rest of the code knows of the processor. Each processor has a folder here, and one under
 * tools/attach/arch. The Makefile compiles only those of the compiler's target. That of x86-64 says what each name
 * means. */
#pragma once

#if defined(__x86_64__)
#include "proto/arch/x86_64/machine.h"
#elif defined(__aarch64__)
#include "proto/arch/aarch64/machine.h"
#else
#error "libprof has not been ported to this processor"
#endif
