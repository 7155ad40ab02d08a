/* prof top */
#include "tools/commands.h"

int top_main(int argc, char **argv)
{
    (void)argc;
    fail("`%s` is not built yet", argv[0]);
}
