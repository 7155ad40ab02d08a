#include "collector/store/layout.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>

#include "collector/timeline/text.h"
#include "proto/clock.h"
#include "proto/small_file.h"

void path_list_free(path_list *paths)
{
    ARRAY_EACH (path, paths)
        free(*path);
    ARRAY_FREE(paths);
}

path_list folder_list(const char *folder, const char *prefix)
{
    path_list paths = {0};
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, NULL, versionsort);
    for (int i = 0; i < count; i++) {
        if (entries[i]->d_name[0] != '.' && text_starts_with(entries[i]->d_name, prefix))
            *ARRAY_PUSH(&paths) = text_format("%s/%s", folder, entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
    return paths;
}

char *segment_path(const char *part, const char *prefix, uint32_t number)
{
    return text_format("%s/%s%06" PRIu32 ".zst", part, prefix, number);
}

int folder_make(const char *path)
{
    char *partial = text_format("%s/", path);
    int error = 0;
    for (char *slash = partial; !error && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (mkdir(partial, 0777) != 0 && errno != EEXIST)
            error = -errno;
        if (error && access(partial, F_OK) == 0)
            error = 0;
        *slash = '/';
    }
    free(partial);
    return error;
}

bool is_part(const char *path)
{
    char *live = text_format("%s/" LIVE_FILE, path), *summary = segment_path(path, SUMMARY_PREFIX, 1);
    bool found = basename(path)[strspn(basename(path), "0123456789")] == '\0' &&
                 (access(live, F_OK) == 0 || access(summary, F_OK) == 0);
    free(live);
    free(summary);
    return found;
}

static void add_parts(path_list *parts, const char *host)
{
    path_list entries = folder_list(host, "");
    ARRAY_EACH (entry, &entries)
        if (is_part(*entry))
            *ARRAY_PUSH(parts) = text_format("%s", *entry);
    path_list_free(&entries);
}

path_list run_parts(const char *run)
{
    path_list parts = {0};
    add_parts(&parts, run);
    path_list hosts = parts.count ? (path_list){0} : folder_list(run, "");
    ARRAY_EACH (host, &hosts)
        add_parts(&parts, *host);
    path_list_free(&hosts);
    return parts;
}

/* The file holds the key and the time that the run was last opened. File times do not survive a copy. */
static bool read_key_file(const char *run, uint64_t *key, uint64_t *opened_ns)
{
    char *path = text_format("%s/" RUN_KEY_FILE, run), text[64], *end = text;
    bool found = small_file_read(path, text, sizeof text) > 0;
    free(path);
    *key = strtoull(text, &end, 16);
    *opened_ns = strtoull(end, NULL, 10);
    return found;
}

struct dated_run {
    char *path;
    uint64_t opened_ns;
};

static int compare_dates(const void *a, const void *b)
{
    return COMPARE(((const struct dated_run *)a)->opened_ns, ((const struct dated_run *)b)->opened_ns);
}

path_list runs_in(const char *folder)
{
    path_list paths = folder_list(folder, "");
    ARRAY(struct dated_run) runs = {0};
    ARRAY_EACH (path, &paths) {
        uint64_t key, opened_ns;
        if (read_key_file(*path, &key, &opened_ns))
            *ARRAY_PUSH(&runs) = (struct dated_run){*path, opened_ns};
        else
            free(*path);
    }
    ARRAY_SORT(&runs, compare_dates);
    paths.count = 0;
    ARRAY_EACH (run, &runs)
        *ARRAY_PUSH(&paths) = run->path;
    ARRAY_FREE(&runs);
    return paths;
}

char *run_with_key(const char *folder, uint64_t key)
{
    path_list runs = runs_in(folder);
    char *found = NULL;
    for (size_t i = runs.count; i-- > 0 && !found;) {
        uint64_t its_key, opened_ns;
        if (read_key_file(runs.items[i], &its_key, &opened_ns) && its_key == key)
            found = text_format("%s", runs.items[i]);
    }
    path_list_free(&runs);
    return found;
}

char *folder_name_for(const char *name)
{
    char *safe = text_from_bytes(name, strnlen(name, 200));
    for (char *c = safe; *c; c++)
        if (*c == '/' || (unsigned char)*c < ' ' || *c == 0x7f || (c == safe && *c == '.'))
            *c = '_';
    return safe;
}

static char *make_unnamed_run(const char *folder, const char *script)
{
    char date[32];
    struct tm now;
    strftime(date, sizeof date, "%Y%m%d-%H%M%S", localtime_r(&(time_t){time(NULL)}, &now));
    char *stem = folder_name_for(script), *path = NULL;
    int stem_length = (int)strlen(stem) - (text_ends_with(stem, ".py") ? 3 : 0), error = EEXIST;
    for (int attempt = 1; error == EEXIST; attempt++) {
        free(path);
        path = text_format(attempt == 1 ? "%s/%s-%.*s" : "%s/%s-%.*s-%d", folder, date, stem_length, stem, attempt);
        error = mkdir(path, 0777) == 0 ? 0 : errno;
    }
    free(stem);
    if (error)
        free(path);
    errno = error;
    return error ? NULL : path;
}

char *run_folder_open(const char *folder, const char *name, const char *script, uint64_t key, bool continues)
{
    char *safe_name = folder_name_for(name);
    char *run = name[0] ? text_format("%s/%s", folder, safe_name) : continues ? run_with_key(folder, key) : NULL;
    free(safe_name);
    int error = folder_make(run ? run : folder);
    if (!error && !run && !(run = make_unnamed_run(folder, script)))
        error = -errno;

    char *key_path = error ? NULL : text_format("%s/" RUN_KEY_FILE, run);
    /* Of a fixed length and never truncated, so that hosts which write it at once cannot spoil it. */
    int fd = key_path ? open(key_path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666) : -1;
    if (key_path && (fd < 0 || dprintf(fd, "%016" PRIx64 " %020" PRIu64 "\n", key, clock_ns(CLOCK_REALTIME)) < 0))
        error = -errno;
    if (fd >= 0)
        close(fd);
    free(key_path);
    if (error)
        free(run);
    errno = -error;
    return error ? NULL : run;
}
