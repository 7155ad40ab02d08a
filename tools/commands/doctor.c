/* prof doctor: what can and cannot be recorded on this machine, and what to do about it. */
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <unistd.h>

#include "collector/s3/sagemaker.h"
#include "collector/support/machine.h"
#include "proto/arch/clock.h"
#include "proto/os/sagemaker.h"
#include "proto/rules/rules.h"
#include "proto/settings.h"
#include "proto/supported_pythons.h"
#include "tools/attach/find_library.h"
#include "tools/attach/refusals.h"
#include "tools/commands/commands.h"
#include "tools/doctor/checks.h"
#include "tools/read/remote.h"
#include "tools/text/exit.h"
#include "tools/text/options.h"
#include "tools/text/terminal.h"

enum {
    OLDEST_PYTHON_MINOR = 9,
    FREE_THREADED_MINOR = 14,
    NEWEST_PYTHON_MINOR = 15
};

static const char usage[] = "usage: prof doctor [--json]\n\n"
                            "Says what can and cannot be recorded on this machine, and how to fix it.\n"
                            "Run it in the job's environment: it looks at the python3 on PATH.\n"
                            "\n"
                            "  --json         for programs\n"
                            "\n"
                            "Examples:\n"
                            "  prof doctor\n"
                            "  LIBPROF_DIR=/shared/runs prof doctor\n"
                            "  srun --gpus 1 prof doctor\n";

/* Returns whether a file of this name lies in the same folder as `neighbour`, which may be NULL. */
static bool find_beside(const char *neighbour, const char *name, char path[PATH_MAX])
{
    return neighbour && snprintf(path, PATH_MAX, "%.*s%s", (int)(basename(neighbour) - neighbour), neighbour, name) &&
           access(path, F_OK) == 0;
}

static void check_installation(const char *library)
{
    char *collector = machine_program_beside("profd");
    const char *missing = !library ? "libprof.so" : access(collector, X_OK) != 0 ? "profd" : NULL;
    free(collector);
    if (missing) {
        say("libprof", false, "%s was not installed with this prof", missing);
        say_fix("install libprof again, or keep its three files in one folder");
    } else {
        say("libprof", true, "%s, version " LIBPROF_VERSION, library);
    }
    if (machine_this()->is_sagemaker)
        say("SageMaker", true, "this host is %s, and the verdict goes to the job's log", machine_this()->host);
}

static void check_bucket(const char *address)
{
    char *problem = remote_check(address);
    say("Runs", !problem, problem ? "%s" : "go to %s, which can be listed", problem ? problem : address);
    if (problem)
        say_fix("see that aws or boto3 is installed and can list that address, or set LIBPROF_DIR to a folder");
    free(problem);
}

/* A remote shell lacks the job's variables, and so cannot tell. */
static void check_spot_copy(const char *folder)
{
    if (!machine_this()->is_sagemaker || strcmp(folder, SAGEMAKER_RUNS_FOLDER) != 0 || !getenv("TRAINING_JOB_NAME"))
        return;
    char *location = sagemaker_given_location();
    struct s3_failure failure =
        location ? (struct s3_failure){0} : sagemaker_ask_location(&(struct s3_session){0}, &location);
    say("Spot copy", location, location ? "goes to s3://%s" : "the job's output path is unknown: %s",
        location ? location : failure.cause);
    if (!location)
        say_fix("set LIBPROF_DIR to an s3:// address where the job's role can write");
    free(location);
}

static void check_run_folder(const struct settings *settings)
{
    const char *folder = settings->directory;
    if (strstr(folder, "://"))
        return check_bucket(folder);

    /* The folder is made on demand, so the nearest one that exists decides. */
    char existing[PATH_MAX + 2];
    snprintf(existing, sizeof existing, "/%s", folder);
    for (char *slash; access(existing, F_OK) != 0 && (slash = strrchr(existing + 1, '/'));)
        *slash = '\0';
    strncat(existing, "/", sizeof existing - strlen(existing) - 1);
    bool is_writable = access(existing, W_OK | X_OK) == 0;
    say("Runs", is_writable, is_writable ? "go to %s" : "%s cannot be written", folder);
    if (!is_writable)
        say_fix("set LIBPROF_DIR to a folder that can");
}

static void probe_python(const char *unused)
{
    (void)unused;
    execlp("python3", "python3", "-c",
           "import os, site, sys, sysconfig\n"
           "threaded = bool(sysconfig.get_config_var('Py_GIL_DISABLED'))\n"
           "sites = set(site.getsitepackages() + [site.getusersitepackages()]) & set(sys.path)\n"
           "wheel = any(os.path.exists(folder + '/libprof.pth') for folder in sites)\n"
           "print(sys.implementation.name + '-free-threaded' * threaded, '%d.%d' % sys.version_info[:2], +wheel)\n"
           "print(*filter(None, sys.path), sys.prefix, sep='\\n')",
           (char *)NULL);
}

/* Leaves the folders that this Python imports from in `folders`, one to a line. */
static void check_python(char folders[ANSWER_BYTES])
{
    run_apart(probe_python, NULL, folders);
    char kind[64];
    int major, minor, has_wheel;
    if (sscanf(folders, "%63s %d.%d %d", kind, &major, &minor, &has_wheel) != 4) {
        say("Python calls", false, "no python3 on PATH");
        say_fix("run prof doctor in the job's environment");
        return;
    }
    bool is_free_threaded = strcmp(kind, "cpython-free-threaded") == 0;
    bool works = (is_free_threaded || strcmp(kind, "cpython") == 0) && major == 3 &&
                 (is_free_threaded ? minor == FREE_THREADED_MINOR
                                   : minor >= OLDEST_PYTHON_MINOR && minor <= NEWEST_PYTHON_MINOR);
    say("Python calls", works, "python3 is %s %d.%d%s", kind, major, minor,
        works && is_free_threaded ? ", which is recorded only from its start" : "");
    if (!works)
        say_fix("use " SUPPORTED_PYTHONS " with the GIL, or free-threaded " SUPPORTED_FREE_THREADED);
    say("LIBPROF=on", has_wheel,
        has_wheel ? "is enough, without LD_PRELOAD" : "is not enough: the wheel is not installed for this python3");
    if (!has_wheel)
        say_fix("pip install the wheel, or use prof run or LD_PRELOAD");
}

static void check_nvtx(void)
{
    if (is_taken_by_another_tool("NVTX_INJECTION64_PATH")) {
        say("NVTX ranges", false, "they go to %s", variable("NVTX_INJECTION64_PATH"));
        say_fix("unset NVTX_INJECTION64_PATH");
        return;
    }
    say("NVTX ranges", true, "need no GPU");
    if (variable("NCCL_NVTX_DISABLE") && strcmp(variable("NCCL_NVTX_DISABLE"), "0") != 0) {
        say("NCCL sizes", false, "NCCL is told not to describe its operations");
        say_fix("unset NCCL_NVTX_DISABLE");
    }
}

static void probe_unwinder(const char *path)
{
    void *library = dlopen(path, RTLD_LAZY);
    if (library && dlsym(library, "unw_backtrace"))
        puts("found");
}

static void check_native_stacks(const char *library)
{
    char answer[ANSWER_BYTES], shipped[PATH_MAX];
    const char *unwinder = find_beside(library, "libunwind.so.8", shipped) ? shipped : "libunwind.so.8";
    run_apart(probe_unwinder, unwinder, answer);
    say("Native stacks", answer[0],
        answer[0] ? "with LIBPROF_TRACE=python,cuda,nvtx,memory,operators,native, through %s" : "%s cannot be loaded",
        unwinder);
    if (!answer[0])
        say_fix("install libunwind8, or copy it beside libprof.so");
}

__attribute__((format(printf, 1, 2))) static void say_bad_setting(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char line[1024];
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    say("Settings", false, "%s", line);
}

static void check_rules(const char *path)
{
    if (!path[0])
        return;
    const struct rule_table *table = rules_from_file(path, say_bad_setting);
    say("Rules", table, "%s has rules for %s", path, phrase_count(table ? table->count : 0, "function"));
    rules_free(table);
}

/* Its parent, since Yama may allow the tracing of descendants alone, and a job is none of ours. */
static void probe_ptrace(const char *unused)
{
    (void)unused;
    if (ptrace(PTRACE_SEIZE, getppid(), NULL, NULL) == 0)
        puts("allowed");
}

static void check_attach(void)
{
    char answer[ANSWER_BYTES];
    run_apart(probe_ptrace, NULL, answer);
    say("Attach", answer[0], answer[0] ? "ptrace is allowed" : "only to a job in standby, since ptrace is refused");
    if (!answer[0])
        say_fix(refusal_for_error(getpid(), -EPERM));
}

static void check_clock(void)
{
    bool is_fast = clock_tsc_is_safe();
    say("Fast clock", is_fast,
        is_fast ? MACHINE_COUNTER_NAME : MACHINE_COUNTER_NAME " is not safe here, so each event costs more");
}

int doctor_main(int argc, char **argv)
{
    static const struct option options[] = {{"json", no_argument, NULL, 'j'}, {"help", no_argument, NULL, 'h'}, {0}};
    options_offer(usage, options, NULL);
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        if (option == 'h')
            usage_help(usage);
        if (option != 'j')
            usage_error(usage, NULL);
        say_as_json();
    }
    if (optind < argc)
        usage_error(usage, "doctor takes no arguments, such as `%s`", argv[optind]);

    char python_folders[ANSWER_BYTES], *library = find_library();
    static struct settings settings;
    check_installation(library);
    settings_read(&settings, say_bad_setting);
    check_rules(settings.rules_file);
    check_run_folder(&settings);
    check_spot_copy(settings.directory);
    check_python(python_folders);
    check_nvtx();
    check_gpu(python_folders);
    check_native_stacks(library);
    check_attach();
    check_clock();
    say_no_more();
    free(library);
    return 0;
}
