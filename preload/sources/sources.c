#include "preload/sources/sources.h"

#include "preload/guest/config.h"
#include "preload/recorder/source.h"
#include "proto/fields.h"

/* Each is defined in its own folder. */
#define EACH_SOURCE(X)                                                                                                 \
    X(python_source)                                                                                                   \
    X(cuda_source)                                                                                                     \
    X(operators_source)                                                                                                \
    X(nvtx_source)                                                                                                     \
    X(memory_source)                                                                                                   \
    X(native_source)

#define DECLARE(name) extern const struct event_source name;
#define ADDRESS(name) &(name),
EACH_SOURCE(DECLARE)
static const struct event_source *const SOURCES[] = {EACH_SOURCE(ADDRESS)};

void sources_init(void)
{
    for (size_t i = 0; i < COUNT_OF(SOURCES); i++)
        if (SOURCES[i]->init)
            SOURCES[i]->init();
}

void sources_load(void)
{
    static bool is_loaded[COUNT_OF(SOURCES)];
    for (size_t i = 0; i < COUNT_OF(SOURCES); i++) {
        if (SOURCES[i]->load && !is_loaded[i] && source_is_wanted(SOURCES[i]->id)) {
            is_loaded[i] = true;
            SOURCES[i]->load();
        }
    }
}

void sources_before_attach(const Pb__Attach *request)
{
    for (size_t i = 0; i < COUNT_OF(SOURCES); i++)
        if (SOURCES[i]->before_attach)
            SOURCES[i]->before_attach(request);
}

void sources_after_attach(void)
{
    for (size_t i = 0; i < COUNT_OF(SOURCES); i++)
        if (SOURCES[i]->after_attach)
            SOURCES[i]->after_attach();
}

void sources_before_detach(void)
{
    for (size_t i = 0; i < COUNT_OF(SOURCES); i++)
        if (SOURCES[i]->before_detach)
            SOURCES[i]->before_detach();
}

void sources_after_detach(void)
{
    for (size_t i = 0; i < COUNT_OF(SOURCES); i++)
        if (SOURCES[i]->after_detach)
            SOURCES[i]->after_detach();
}

void sources_poll(void)
{
    for (size_t i = 0; i < COUNT_OF(SOURCES); i++)
        if (SOURCES[i]->poll && source_is_wanted(SOURCES[i]->id))
            SOURCES[i]->poll();
}
