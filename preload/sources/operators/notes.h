/* Writing what torch's record of an operator holds. */
#pragma once

#include "preload/recorder/writer.h"
#include "preload/sources/operators/abi.h"

/* Only from the callback at its start: its inputs are gone afterwards. */
void operator_note_start(struct writer *writer, const record_function *record);
void operator_note_end(struct writer *writer, const record_function *record);
