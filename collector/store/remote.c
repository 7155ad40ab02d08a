#include "collector/store/remote.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#include <uthash.h>

#include "collector/store/layout.h"
#include "collector/store/s3.h"
#include "collector/timeline/pool.h"
#include "collector/timeline/text.h"
#include "proto/clock.h"
#include "proto/socket_folder.h"

enum {
    FRESH_FOR_S = 5, /* a folder is not listed again sooner */
    /* aws matches every object under an address with every pattern. Past this many pairs, each part is asked for alone.
     */
    MOST_MATCHES = 500000,
    MOST_PATTERNS = 4000,
    COMMANDS_AT_ONCE = 8,
};

#define MIRROR_PREFIX "mirror-"

/* An object, or a folder that has been listed, by its path in the mirror. */
struct listed {
    uint64_t bytes, listed_ns;
    UT_hash_handle hh;
    char path[];
};

typedef ARRAY(const char *) word_list;

static char *mirror;
static pid_t mirror_owner;
static struct listed *listing;

static void remove_mirror(void)
{
    if (getpid() == mirror_owner)
        folder_remove(mirror);
}

/* A mirror stays locked while it is in use, so one that a killed program left behind can be told and removed. */
static char *make_mirror(void)
{
    char private[64];
    int folder = socket_folder_open(private, sizeof private);
    if (folder < 0)
        return text_format("cannot use %s: %s", private, strerror(-folder));
    socket_folder_lock(folder);
    char *path = text_format("%s/" MIRROR_PREFIX "XXXXXX", private);
    int lock = mkdtemp(path) ? open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    char *problem =
        lock < 0 || flock(lock, LOCK_EX) != 0 ? text_format("cannot make %s: %s", path, strerror(errno)) : NULL;
    path_list others = folder_list(private, MIRROR_PREFIX);
    close(folder);
    ARRAY_EACH (other, &others)
        if (!folder_is_locked(*other))
            folder_remove(*other);
    path_list_free(&others);
    if (problem) {
        free(path);
        return problem;
    }
    mirror = path;
    mirror_owner = getpid();
    atexit(remove_mirror);
    return NULL;
}

char *remote_mirror(const char *address, char **path)
{
    char *location = s3_location(address);
    char *problem = !location ? text_format("%s is not an address such as s3://bucket/prefix", address)
                    : mirror  ? NULL
                              : make_mirror();
    *path = problem ? NULL : text_format("%s/%s", mirror, location);
    free(location);
    return problem;
}

bool is_mirrored(const char *path)
{
    return mirror && text_starts_with(path, mirror) && path[strlen(mirror)] == '/';
}

static const char *location_of(const char *path)
{
    return path + strlen(mirror) + 1;
}

char *remote_name_of(const char *path)
{
    return is_mirrored(path) ? text_format("s3://%s", location_of(path)) : text_format("%s", path);
}

static struct listed *find_listed(const char *path)
{
    struct listed *listed;
    HASH_FIND_STR(listing, path, listed);
    return listed;
}

static struct listed *add_listed(const char *path)
{
    struct listed *listed = find_listed(path);
    if (!listed) {
        listed = allocate(1, sizeof *listed + strlen(path) + 1);
        memcpy(listed->path, path, strlen(path));
        HASH_ADD_KEYPTR(hh, listing, listed->path, strlen(path), listed);
    }
    return listed;
}

static bool is_fresh(const char *folder)
{
    char *path = text_format("%s", folder);
    bool found = false;
    for (char *slash = strchr(path, '\0'); slash && !found; slash = strrchr(path, '/')) {
        *slash = '\0';
        const struct listed *listed = find_listed(path);
        found = listed && listed->listed_ns && monotonic_ns() < listed->listed_ns + FRESH_FOR_S * NS_PER_S;
    }
    free(path);
    return found;
}

static char *await_command(struct s3_command *command, const char *folder)
{
    s3_has_ended(command, true);
    /* This is how `aws s3 ls` says that there is nothing. */
    struct stat output;
    bool is_empty =
        command->status == W_EXITCODE(1, 0) && fstat(fileno(command->output), &output) == 0 && !output.st_size;
    char *cause = is_empty ? NULL : s3_failure_of(command).cause;
    char *problem = cause ? text_format("cannot read s3://%s: %s", location_of(folder), cause) : NULL;
    free(cause);
    return problem;
}

static int compare_paths(const void *a, const void *b)
{
    const char *first = *(char *const *)a, *second = *(char *const *)b;
    size_t length = (size_t)(basename(first) - first);
    /* Files of one folder stay together, whatever lies in folders below it. */
    if (length != (size_t)(basename(second) - second))
        return COMPARE(length, (size_t)(basename(second) - second));
    int order = strncmp(first, second, length);
    return order ? order : strverscmp(first, second);
}

/* Each line is a date, a time, a size and a key. */
static char *list_objects(const char *folder, path_list *paths)
{
    const char *location = location_of(folder);
    char *address = text_format("s3://%s/", location);
    struct s3_command command = s3_start((const char *[]){"aws", "s3", "ls", "--recursive", address, NULL}, false);
    char *problem = await_command(&command, folder), *line = NULL;
    size_t capacity = 0;
    while (!problem && getline(&line, &capacity, command.output) > 0) {
        int size_at = 0;
        char *key = NULL;
        sscanf(line, "%*[0-9-] %*[0-9:] %n", &size_at);
        uint64_t bytes = strtoull(line + size_at, &key, 10);
        if (!size_at || *key++ != ' ')
            continue;
        char *object =
                 text_format("s3://%.*s/%.*s", (int)strcspn(location, "/"), location, (int)strcspn(key, "\n"), key),
             *path;
        bool is_inside = text_starts_with(object, address) && !text_ends_with(object, "/");
        free(remote_mirror(object, &path));
        if (path && is_inside)
            add_listed(*ARRAY_PUSH(paths) = path)->bytes = bytes;
        else
            free(path);
        free(object);
    }
    ARRAY_SORT(paths, compare_paths);
    free(line);
    free(address);
    s3_free(&command);
    return problem;
}

/* aws takes a pattern, in which a bracket makes a character stand for itself. */
static char *pattern_for(const char *name)
{
    char *pattern = allocate(3 * strlen(name) + 1, 1);
    for (char *end = pattern; *name; name++)
        end += sprintf(end, strchr("*?[", *name) ? "[%c]" : "%c", *name);
    return pattern;
}

static struct s3_command start_download(const char *folder, const char *const *paths, size_t count)
{
    struct pool pool = {0};
    /* aws puts the source in front of each pattern as it is, so a bracket in it would make none of them match. */
    const char *bracket = strchr(location_of(folder), '['),
               *slash = bracket ? memrchr(location_of(folder), '/', (size_t)(bracket - location_of(folder))) : NULL;
    folder = slash ? pool_keep(&pool, text_format("%.*s", (int)(slash - folder), folder)) : folder;
    const char *address = pool_keep(&pool, text_format("s3://%s/", location_of(folder)));
    const char *start[] = {"aws", "s3", "cp", "--recursive", "--only-show-errors", address, folder, "--exclude=*"};
    const char **words = pool_take(&pool, sizeof start / sizeof *start + count + 1, sizeof *words),
               **next = mempcpy(words, start, sizeof start);
    for (size_t i = 0; i < count; i++)
        *next++ = pool_keep(
            &pool, text_format("--include=%s", (char *)pool_keep(&pool, pattern_for(paths[i] + strlen(folder) + 1))));
    struct s3_command command = s3_start(words, false);
    pool_free(&pool);
    return command;
}

static bool share_folder(const char *a, const char *b)
{
    size_t length = (size_t)(basename(a) - a);
    return strncmp(a, b, length) == 0 && basename(b) == b + length;
}

/* `paths` lie under `folder`, which holds `object_count` objects. */
static char *download(const char *folder, size_t object_count, const word_list *paths)
{
    bool all_at_once = paths->count <= MOST_PATTERNS && paths->count * object_count <= MOST_MATCHES;
    struct s3_command commands[COMMANDS_AT_ONCE];
    char *problem = NULL;
    for (size_t first = 0, end, started = 0, awaited = 0; (first < paths->count && !problem) || awaited < started;) {
        if (first == paths->count || problem || started - awaited == COMMANDS_AT_ONCE) {
            struct s3_command *command = &commands[awaited++ % COMMANDS_AT_ONCE];
            char *failure = await_command(command, folder);
            s3_free(command);
            free(problem ? failure : NULL);
            problem = problem ? problem : failure;
            continue;
        }
        const char *path = paths->items[first];
        for (end = first + 1; end < paths->count && end - first < MOST_PATTERNS; end++)
            if (!all_at_once && !share_folder(path, paths->items[end]))
                break;
        char *source =
            all_at_once ? text_format("%s", folder) : text_format("%.*s", (int)(basename(path) - path - 1), path);
        commands[started++ % COMMANDS_AT_ONCE] = start_download(source, paths->items + first, end - first);
        free(source);
        first = end;
    }
    return problem;
}

/* Our own objects never change. A run that was copied into the bucket by hand may have grown since. */
static void want(word_list *wanted, const char *path)
{
    const struct listed *listed = path ? find_listed(path) : NULL;
    struct stat file;
    if (listed && (stat(path, &file) != 0 || (uint64_t)file.st_size != listed->bytes))
        *ARRAY_PUSH(wanted) = listed->path;
}

/* The listing has told all there is to it. With the run's folder, it is enough for runs_in(). */
static void mirror_key(const char *path, const char *keys_folder)
{
    char *in_run = text_format("%.*s%s", (int)(keys_folder - path), path, strchr(keys_folder + 1, '/'));
    folder_make_for(in_run);
    marker_file_make(path);
    free(in_run);
}

static void want_summaries(word_list *wanted, const path_list *files)
{
    struct summary_files chosen = summary_files_among(files);
    want(wanted, chosen.live);
    want(wanted, chosen.condensed);
    ARRAY_EACH (segment, &chosen.segments)
        want(wanted, *segment);
    ARRAY_FREE(&chosen.segments);
    ARRAY_EACH (file, files) {
        const char *keys = strstr(*file, "/" UPLOADED_KEYS_FOLDER "/");
        if (keys)
            mirror_key(*file, keys);
        else if (strcmp(basename(*file), RUN_KEY_FILE) == 0)
            want(wanted, *file);
        else if (*file != chosen.live && segment_number(*file, UPLOADED_LIVE_PREFIX))
            unlink(*file);
    }
}

char *remote_fetch_summaries(const char *folder)
{
    if (!is_mirrored(folder) || is_fresh(folder))
        return NULL;
    path_list objects = {0};
    word_list wanted = {0};
    char *problem = list_objects(folder, &objects);
    for (size_t first = 0, end = 1; first < objects.count; first = end++) {
        while (end < objects.count && share_folder(objects.items[first], objects.items[end]))
            end++;
        want_summaries(&wanted, &(path_list){objects.items + first, end - first, 0});
    }
    problem = problem ? problem : download(folder, objects.count, &wanted);
    add_listed(folder)->listed_ns = problem ? 0 : monotonic_ns();
    ARRAY_FREE(&wanted);
    path_list_free(&objects);
    return problem;
}

char *remote_fetch_keys(const char *folder)
{
    char *keys = text_format("%s/" UPLOADED_KEYS_FOLDER, folder), *problem = remote_fetch_summaries(keys);
    free(keys);
    /* The message should name the folder that the user gave. */
    char *own_part = problem ? strstr(problem, "/" UPLOADED_KEYS_FOLDER ": ") : NULL;
    if (own_part)
        memmove(own_part, strchr(own_part, ':'), strlen(strchr(own_part, ':')) + 1);
    return problem;
}

char *remote_fetch_detail(const char *part_path, const Pb__Part *info, uint64_t from_ns, uint64_t to_ns)
{
    word_list wanted = {0};
    size_t count = 0;
    bool has_begun = false;
    for (size_t i = 0; i < info->n_detail && is_mirrored(part_path); i++) {
        bool overlaps = info->detail[i]->last_ns >= from_ns && info->detail[i]->first_ns <= to_ns;
        char *path = segment_path(part_path, DETAIL_PREFIX, info->detail[i]->number);
        want(&wanted, (has_begun |= overlaps) ? path : NULL);
        count = overlaps ? wanted.count : count;
        free(path);
    }
    wanted.count = count;
    char *problem = download(part_path, 0, &wanted);
    ARRAY_FREE(&wanted);
    return problem;
}

bool segment_is_available(const char *part_path, const Pb__Segment *segment)
{
    char *path = segment_path(part_path, DETAIL_PREFIX, segment->number);
    bool is_there = find_listed(path) || access(path, F_OK) == 0;
    free(path);
    return is_there;
}

char *remote_check(const char *address)
{
    char *path, *problem = remote_mirror(address, &path);
    problem = problem ? problem : remote_fetch_keys(path);
    free(path);
    return problem;
}
