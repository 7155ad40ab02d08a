#pragma once

#include <stdbool.h>

/* Serves a listening socket until SIGTERM or SIGINT or, with `exit_when_idle`, until the last client has gone. Removes
 * the socket. */
void serve(int listener, bool exit_when_idle);
