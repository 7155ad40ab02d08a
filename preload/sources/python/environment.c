#include "preload/sources/python/environment.h"

#include "preload/guest/fork_reset.h"
#include "preload/recorder/identity.h"
#include "preload/sources/python/layout.h"

/* A change waits for the section to begin, so none starts while the variables are being read. */
static unsigned open_changes;

RESET_IN_FORK_CHILD(forget_changes)
{
    open_changes = 0;
}

bool environment_is_still(void)
{
    return !open_changes;
}

void environment_change_begins(void)
{
    open_changes += layout.is_free_threaded;
}

/* Of changes that overlap, the last to end reads for all. */
void environment_change_ends(void)
{
    open_changes -= open_changes > 0;
    if (environment_is_still())
        identity_read_launcher_variables();
}
