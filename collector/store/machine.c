#include "collector/store/machine.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "proto/small_file.h"

const struct machine *machine_this(void)
{
    static struct machine machine;
    if (!machine.host[0]) {
        if (gethostname(machine.host, sizeof machine.host - 1) != 0 || !machine.host[0])
            memcpy(machine.host, "host", sizeof "host");
        small_file_read("/proc/sys/kernel/random/boot_id", machine.boot_id, sizeof machine.boot_id);
        machine.boot_id[strcspn(machine.boot_id, "\n")] = '\0';
        struct stat namespace;
        machine.pid_namespace = stat("/proc/self/ns/pid", &namespace) == 0 ? namespace.st_ino : 0;
    }
    return &machine;
}

/* Not getrusage(), whose peak includes that of the job from which the collector was spawned. */
uint64_t machine_own_peak_bytes(void)
{
    char status[2048];
    small_file_read("/proc/self/status", status, sizeof status);
    const char *peak = strstr(status, "VmHWM:");
    return peak ? strtoull(peak + strlen("VmHWM:"), NULL, 10) * 1024 : 0;
}
