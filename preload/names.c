#include "preload/names.h"

#include "preload/memory.h"
#include "preload/recorder.h"
#include "proto/fields.h"
#include "proto/framing.h"

uint32_t names_generation = 1;

/* A leaf lock: nothing is called while it is held. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint32_t name_count;

static void cut_to_limit(ProtobufCBinaryData *text)
{
    if (text->len > LIMIT_NAME_BYTES) {
        text->len = LIMIT_NAME_BYTES;
        recorder_count_loss(LOSS_NAME_CUT, 1);
    }
}

uint32_t names_add(const Pb__Name *name)
{
    Pb__Name entry = *name;
    cut_to_limit(&entry.text);
    cut_to_limit(&entry.file);
    cut_to_limit(&entry.module);

    pthread_mutex_lock(&lock);
    PB_SET(&entry, id, name_count + 1);
    uint32_t used = atomic_load_explicit(&shared.header->name_bytes, memory_order_relaxed);
    bool fits = entry.id < 1U << NAME_ID_BITS && framed_size(&entry.base) <= shared.name_capacity - used;
    if (fits) {
        used += (uint32_t)framing_write(shared.names + used, &entry.base);
        atomic_store_explicit(&shared.header->name_bytes, used, memory_order_release);
        name_count++;
    }
    pthread_mutex_unlock(&lock);

    if (!fits)
        recorder_count_loss(LOSS_NAME_TABLE_FULL, 1);
    return fits ? entry.id : 0;
}

uint32_t names_add_text(Pb__NameKind kind, const char *text)
{
    Pb__Name name = PB__NAME__INIT;
    PB_SET(&name, kind, kind);
    PB_SET_TEXT(&name, text, text);
    return names_add(&name);
}

void names_forget(void)
{
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    name_count = 0;
    names_generation++;
}
