#include "collector/store/spans.h"

void spans_expand(const Pb__Record *record, struct frame_visitor visitor)
{
    visitor.record(visitor.context, record);
}
