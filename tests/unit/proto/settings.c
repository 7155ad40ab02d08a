/* Values as people type them, and which run a process joins. */
#include "proto/settings.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/arch/clock.h"
#include "proto/fields.h"
#include "tests/unit/unit.h"

static struct settings result;
static char complaint[512];
static int complaint_count;

static void complain(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(complaint, sizeof complaint, format, arguments);
    va_end(arguments);
    complaint_count++;
}

/* Reads the settings from an environment of only these variables. */
#define READ(...) read_from((char *[]){__VA_ARGS__, NULL})

static const struct settings *read_from(char **variables)
{
    char **inherited = environ;
    environ = variables;
    complaint_count = 0;
    settings_read(&result, complain);
    environ = inherited;
    return &result;
}

START_TEST(sizes_and_times_are_taken_as_typed)
{
    ck_assert_uint_eq(READ("LIBPROF_MAX_DISK=3G")->max_disk_bytes, UINT64_C(3) << 30);
    ck_assert_uint_eq(READ("LIBPROF_MAX_DISK=3GiB")->max_disk_bytes, UINT64_C(3) << 30);
    ck_assert_uint_eq(READ("LIBPROF_MAX_DISK= \"3 gb\"\r")->max_disk_bytes, UINT64_C(3) << 30);
    ck_assert_uint_eq(READ("LIBPROF_MAX_DISK=1.5k")->max_disk_bytes, 1536);
    ck_assert_uint_eq(READ("LIBPROF_MAX_DISK=0")->max_disk_bytes, 0);
    ck_assert_uint_eq(READ("LIBPROF_HANG=30")->hang_ns, 30 * NS_PER_S);
    ck_assert_uint_eq(READ("LIBPROF_HANG=2m")->hang_ns, 120 * NS_PER_S);
    ck_assert_uint_eq(READ("LIBPROF_HANG=250 ms")->hang_ns, 250 * NS_PER_MS);
    ck_assert_uint_eq(READ("LIBPROF_HANG=.5H")->hang_ns, 1800 * NS_PER_S);
}

START_TEST(words_are_taken_as_typed)
{
    ck_assert_int_eq(READ("LIBPROF=ON")->mode, MODE_ON);
    ck_assert_int_eq(READ("LIBPROF=False")->mode, MODE_OFF);
    ck_assert_int_eq(READ("LIBPROF='standby'")->mode, MODE_STANDBY);
    ck_assert(READ("LIBPROF_OVERFLOW=Wait")->wait_when_full);
    ck_assert_uint_eq(READ("LIBPROF_TRACE=Python, native")->sources, 9);
    ck_assert_int_eq(complaint_count, 0);
}

START_TEST(a_bad_value_keeps_the_default_and_is_named_once)
{
    static char *const bad[] = {
        "LIBPROF=maybe",
        "LIBPROF_OVERFLOW=block",
        "LIBPROF_TRACE=python,rocm",
        "LIBPROF_TRACE=,",
        "LIBPROF_MAX_DISK=-1G",
        "LIBPROF_MAX_DISK=G",
        "LIBPROF_MAX_DISK=1e9",
        "LIBPROF_MAX_DISK=99999999T",
        "LIBPROF_HANG=1.2.3",
        "LIBPROF_HANG=3 ages",
        "LIBPROF_DEEP=-1",
        "LIBPROF_DEEP=0.5",
        "LIBPROF_DEEP=99999999999",
    };
    unsigned default_sources = READ("LIBPROF=on")->sources;
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        READ(bad[i]);
        ck_assert_msg(complaint_count == 1 && strstr(complaint, bad[i]), "%s gave: %s", bad[i], complaint);
        ck_assert(result.mode == MODE_ON && !result.wait_when_full && result.sources == default_sources);
        ck_assert(!result.deep_period && !result.asks_for_operators);
        ck_assert(result.max_disk_bytes == UINT64_C(2) << 30 && !result.hang_ns);
    }
}

START_TEST(any_number_of_kibibytes_is_exact_and_any_junk_after_it_is_refused)
{
    struct random random = random_from(_i);
    for (int i = 0; i < 10000; i++) {
        char text[64];
        uint64_t count = random_number(&random) >> 24, bytes = 0;
        int length = snprintf(text, sizeof text, "%" PRIu64 "%*sKiB", count, i % 3, "");
        EXPECT(parse_size(text, &bytes) && bytes == count << 10);
        text[length] = (char)(1 + random_below(&random, 255));
        text[length + 1] = '\0';
        EXPECT(!parse_size(text, &bytes) && bytes == count << 10);
    }
}

START_TEST(the_directory_is_absolute)
{
    ck_assert_int_eq(chdir("/usr"), 0);
    ck_assert_str_eq(READ("LIBPROF_DIR=")->directory, "/usr/libprof-runs");
    ck_assert_str_eq(READ("LIBPROF_DIR=runs")->directory, "/usr/runs");
    ck_assert_str_eq(READ("LIBPROF_DIR=~/runs", "HOME=/home/me")->directory, "/home/me/runs");
    ck_assert_str_eq(READ("LIBPROF_DIR=s3://bucket/runs")->directory, "s3://bucket/runs");
}

START_TEST(the_key_is_the_name_then_the_job_then_an_ancestor_then_the_rendezvous)
{
    uint64_t named = READ("LIBPROF_RUN=a")->run_key, scheduled = READ("SLURM_JOB_ID=5")->run_key;
    ck_assert_str_eq(result.run_name, "slurm-5");
    ck_assert_uint_eq(READ("LIBPROF_RUN=a", "SLURM_JOB_ID=5")->run_key, named);
    ck_assert_uint_eq(READ("SLURM_JOB_ID=5", "LIBPROF_RUN_KEY=ff")->run_key, scheduled);
    ck_assert_uint_eq(READ("LIBPROF_RUN_KEY=ff", "MASTER_PORT=1")->run_key, 0xff);

    uint64_t met = READ("MASTER_PORT=1")->run_key, alone = READ("TERM=dumb")->run_key;
    ck_assert_uint_eq(READ("MASTER_PORT=1")->run_key, met);
    ck_assert_uint_ne(READ("MASTER_PORT=2")->run_key, met);
    ck_assert_uint_ne(READ("TERM=dumb")->run_key, alone);
}

TEST_GROUP(settings)
{
    tcase_add_test(tests, sizes_and_times_are_taken_as_typed);
    tcase_add_test(tests, words_are_taken_as_typed);
    tcase_add_test(tests, a_bad_value_keeps_the_default_and_is_named_once);
    tcase_add_loop_test(tests, any_number_of_kibibytes_is_exact_and_any_junk_after_it_is_refused, 0, 2);
    tcase_add_test(tests, the_directory_is_absolute);
    tcase_add_test(tests, the_key_is_the_name_then_the_job_then_an_ancestor_then_the_rendezvous);
}
