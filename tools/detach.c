/* prof detach */
#include "tools/commands.h"

int detach_main(int argc, char **argv)
{
    (void)argc;
    fail("`%s` is not built yet", argv[0]);
}
