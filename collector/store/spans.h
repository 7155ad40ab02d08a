/* Runs of like steps, stored as one. */
#pragma once

#include "collector/store/frames.h"

/* Hands the visitor a record, with each span in it as so many steps. */
void spans_expand(const Pb__Record *record, struct frame_visitor visitor);
