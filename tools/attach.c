/* prof attach */
#include "tools/commands.h"

int attach_main(int argc, char **argv)
{
    (void)argc;
    fail("`%s` is not built yet", argv[0]);
}
