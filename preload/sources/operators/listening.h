/* Having torch call us for each operator. The callback is the calling thread's own, as torch.profiler's is: torch hands
 * it on to the threads that work for that one, such as autograd's, and all others run as they did. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "preload/recorder/writer.h"

/* Begins a deep turn, which is cut short after so many operators. Only once torch's layouts are known. */
void listening_begin(struct writer *writer, uint64_t most_operators);
/* Does nothing outside a deep turn. */
void listening_end(struct writer *writer, enum deep_news news);
/* From any thread. The callback takes itself out when it is next called. */
void listening_abandon(void);

bool listening_is_on(void);
