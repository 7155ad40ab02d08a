/* prof attach */
#include <errno.h>
#include <signal.h>
#include <unistd.h>

#include "collector/store/layout.h"
#include "collector/store/s3.h"
#include "collector/store/upload.h"
#include "collector/timeline/text.h"
#include "proto/clock.h"
#include "proto/fields.h"
#include "proto/framing.h"
#include "tools/attach/collector.h"
#include "tools/attach/inject.h"
#include "tools/attach/job.h"
#include "tools/attach/members.h"
#include "tools/attach/request.h"
#include "tools/commands.h"
#include "tools/report/report.h"
#include "tools/selection.h"
#include "tools/setting_options.h"
#include "tools/terminal.h"

enum {
    LOOK_EVERY_MS = 500,
    RUN_BEGINS_WITHIN_S = 10
};

static const char USAGE[] =
    "usage: prof attach PID [--for TIME] [options]\n"
    "\n"
    "Starts recording in a job that is already running. PID is any process of the job: the launcher,\n"
    "a rank or a worker. It needs ptrace, unless the job was started with LIBPROF=standby.\n"
    "Recording goes on until `prof detach PID`, or the job's end.\n"
    "\n"
    "  --for TIME                         record that long, then detach and print the report\n" SETTING_HELP "\n"
    "Examples:\n"
    "  prof attach 4711 --for 30s\n"
    "  prof attach \"$(pgrep -of train.py)\" --dir /shared/runs\n";

static struct settings settings;
static uint64_t deadline_ns; /* 0: none */
static volatile sig_atomic_t is_interrupted;

static void note_interruption(int signal)
{
    (void)signal;
    is_interrupted = true;
}

/* What we are not told, the job's own variables say. Not another user's, who must not choose where root writes. */
static void adopt_variables(pid_t pid)
{
    char *environment = process_status_number(pid, "Uid") == geteuid() ? process_file(pid, "environ") : NULL;
    bool shares_files = process_namespace(pid, "mnt") == process_namespace(getpid(), "mnt");
    for (size_t i = 0; i < SETTING_COUNT; i++) {
        const char *value = process_variable(environment, SETTING_VARIABLES[i]);
        bool is_folder = value && strcmp(SETTING_VARIABLES[i], "LIBPROF_DIR") == 0 && !strstr(value, "://");
        if (is_folder && *value && !strchr("/~\"'", *value))
            value = phrase("%s/%s", phrase_keep(realpath(phrase("/proc/%d/cwd", pid), NULL)), value);
        if (value && (!is_folder || shares_files))
            setenv(SETTING_VARIABLES[i], value, 0);
    }
    free(environment);
}

static void choose_run(pid_t pid)
{
    adopt_variables(pid);
    settings_read_aloud(&settings);
    /* Each attach is a run of its own, and does not take the name of the scheduler's job. */
    if (!getenv("LIBPROF_RUN") || !settings.run_name[0]) {
        settings.run_name[0] = '\0';
        settings.run_key = random_id();
    }
}

/* Gives the folder that the collector will write to. */
static const char *make_folder(void)
{
    const char *folder = selection_local_path(settings.directory); /* which refuses a bad address */
    if (is_s3_address(settings.directory) && !(folder = upload_spool_for(settings.directory)))
        fail("cannot make a spool for %s: %s", settings.directory, strerror(errno));
    int error = folder_make(folder);
    if (error || access(folder, W_OK) != 0)
        fail("cannot write to %s: %s. Choose another folder with --dir", folder, strerror(error ? -error : errno));
    return folder;
}

static void refuse_if_recording(const host_processes *members)
{
    Pb__Request question = PB__REQUEST__INIT;
    ARRAY_EACH (member, members) {
        if (process_records_unasked(member->pid))
            fail("process %d has been recorded since it started: see prof report, or prof top", member->pid);
        int connection = request_send(member->pid, &question, -1);
        const char *directory = connection < 0 ? NULL : request_await(member->pid, connection)->directory;
        if (directory)
            fail("process %d is being recorded already, into %s: see prof report, or stop that with prof detach %d",
                 member->pid, directory, member->pid);
    }
}

/* Leaves in `members` those that listen. A cause that all share is told once. */
static void make_listen(host_processes *members)
{
    size_t count = 0;
    const char *last_problem = "";
    ARRAY_EACH (member, members) {
        const char *problem = is_interrupted || process_listens(member->pid) ? NULL : inject_library(member->pid);
        if (!problem)
            members->items[count++] = *member;
        else if (members->count == 1 || ((count || strcmp(problem, last_problem) != 0) && !process_has_ended(member)))
            job_complain(member->pid, last_problem = problem);
    }
    members->count = count;
}

static const char *attach_to(const struct host_process *process, int door)
{
    Pb__Attach attach = PB__ATTACH__INIT;
    PB_SET(&attach, protocol, PROTOCOL_VERSION);
    PB_SET(&attach, duration_ns, deadline_ns ? minus_or_zero(deadline_ns, monotonic_ns()) + 1 : 0);
    PB_SET(&attach, inherits_gpu, process->is_fork && process_has_open(process->parent, "/dev/nvidia"));
    PB_SET(&attach, run_key, settings.run_key);
    PB_SET(&attach, sources, settings.sources);
    PB_SET(&attach, max_disk_bytes, settings.max_disk_bytes);
    PB_SET(&attach, hang_ns, settings.hang_ns);
    PB_SET(&attach, wait_when_full, settings.wait_when_full);
    attach.run_name = settings.run_name;
    attach.directory = settings.directory;
    attach.step_marker = settings.step_marker;
    Pb__Request request = PB__REQUEST__INIT;
    request.attach = &attach;

    Pb__Reply *reply = request_await(process->pid, request_send(process->pid, &request, door));
    /* A fork child of a recording process is in the run already. */
    const char *problem = reply->problem && reply->run_key != settings.run_key ? phrase("%s", reply->problem) : NULL;
    message_free(reply);
    return problem;
}

/* Parents first, so that the collector knows each process's parent. Returns how many record. */
static size_t attach_to_all(const host_processes *members, int door)
{
    size_t count = 0;
    ARRAY_EACH (member, members) {
        const char *problem = attach_to(member, door);
        if (problem && !process_has_ended(member))
            job_complain(member->pid, problem);
        count += !problem;
    }
    return count;
}

static bool is_among(const struct host_process *process, const host_processes *processes)
{
    ARRAY_EACH (other, processes)
        if (other->pid == process->pid && other->started == process->started)
            return true;
    return false;
}

/* A process that the job spawns, and does not fork, has to be attached to in its turn. It is left alone until our next
 * look, so that short-lived ones are never touched. */
static void follow_job(host_processes *members, int door)
{
    host_processes newcomers = {0};
    for (uint64_t now; !is_interrupted && members->count && (now = monotonic_ns()) < deadline_ns;) {
        uint64_t left_us = (deadline_ns - now) / 1000 + 1;
        usleep(left_us < LOOK_EVERY_MS * 1000 ? (useconds_t)left_us : LOOK_EVERY_MS * 1000);
        ARRAY_EACH (process, &newcomers)
            if (!is_interrupted && monotonic_ns() < deadline_ns && !process_has_ended(process) &&
                (process_listens(process->pid) || !inject_library(process->pid)))
                attach_to(process, door);

        host_processes renewed = job_members_now(members);
        newcomers.count = 0;
        ARRAY_EACH (process, &renewed)
            if (!is_among(process, members))
                *ARRAY_PUSH(&newcomers) = *process;
        ARRAY_FREE(members);
        *members = renewed;
    }
    ARRAY_FREE(&newcomers);
}

static void await_run(const char *folder)
{
    for (uint64_t end_ns = monotonic_ns() + RUN_BEGINS_WITHIN_S * NS_PER_S; monotonic_ns() < end_ns; usleep(5000)) {
        char *run = phrase_keep(run_with_key(folder, settings.run_key));
        path_list parts = run ? run_parts(run) : (path_list){0};
        bool has_begun = parts.count > 0;
        path_list_free(&parts);
        if (has_begun)
            return;
    }
    fail("nothing was recorded in %s: the job's log may say why", settings.directory);
}

static uint64_t read_options(int argc, char **argv)
{
    static const struct option options[] = {
        SETTING_OPTIONS, {"for", required_argument, NULL, 'f'}, {"help", no_argument, NULL, 'h'}, {0}};
    uint64_t duration_ns = 0;
    for (int option, index = 0; (option = getopt_long(argc, argv, "h", options, &index)) != -1;) {
        if (option == SETTING_OPTION)
            setenv(SETTING_VARIABLES[index], optarg, 1);
        else if (option == 'h')
            usage_help(USAGE);
        else if (option != 'f')
            usage_error(USAGE, NULL);
        else if (!parse_duration(optarg, &duration_ns) || !duration_ns)
            usage_error(USAGE, "--for takes a time such as 30s or 2m, not `%s`", optarg);
    }
    return duration_ns;
}

int attach_main(int argc, char **argv)
{
    uint64_t duration_ns = read_options(argc, argv);
    host_processes members = job_of_argument(argc - optind, argv + optind, USAGE);
    choose_run(members.items[0].pid);
    refuse_if_recording(&members);
    const char *folder = make_folder();

    static const int interruptions[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < COUNT_OF(interruptions); i++)
        sigaction(interruptions[i], &(struct sigaction){.sa_handler = note_interruption, .sa_flags = SA_RESETHAND},
                  NULL);
    make_listen(&members);
    if (is_interrupted)
        fail("interrupted: nothing is being recorded");
    if (!members.count)
        return EXIT_FAILURE;

    int door = collector_start(settings.directory);
    /* Each process keeps the time itself, so it detaches even if we are killed. */
    deadline_ns = duration_ns ? monotonic_ns() + duration_ns : 0;
    size_t count = attach_to_all(&members, door);
    if (!count)
        return EXIT_FAILURE;
    await_run(folder);
    const char *recorded = phrase("%zu process%s", count, count == 1 ? "" : "es");
    if (!duration_ns) {
        terminal_line(stderr, "Recording %s into %s. Stop with: prof detach %s", recorded,
                      run_short_name(settings.directory), argv[optind]);
        return EXIT_SUCCESS;
    }

    terminal_line(stderr, "Recording %s for %s. Ctrl-C ends it sooner.", recorded,
                  phrase_duration((double)duration_ns));
    follow_job(&members, door);
    bool has_failed = false;
    job_detach(&members, &has_failed);
    char *run = job_run_name(settings.directory, settings.run_key);
    if (!run)
        fail("the run has gone from %s", settings.directory);
    report_write_text(report_new(selection_open((struct selection){0}, 1, &run), TOP_DEFAULT), stdout);
    return has_failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
