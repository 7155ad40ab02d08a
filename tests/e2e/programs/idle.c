/* A program that only waits, to be built in ways that cannot be attached to. */
#include <unistd.h>

int main(void)
{
    return write(STDOUT_FILENO, "ready\n", 6) < 0 || pause();
}
