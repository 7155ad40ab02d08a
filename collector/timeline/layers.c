#include "collector/timeline/state.h"

const struct layer *layers_current(const struct thread *thread)
{
    return thread->layers.open.count ? thread->layers.open.items[thread->layers.open.count - 1].layer : NULL;
}
