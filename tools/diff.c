/* prof diff */
#include "tools/commands.h"

int diff_main(int argc, char **argv)
{
    (void)argc;
    fail("`%s` is not built yet", argv[0]);
}
