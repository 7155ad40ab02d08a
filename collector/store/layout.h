/* The folders of a run: RUN/HOST/PART/. A part is what one collector wrote. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "collector/timeline/array.h"

#define RUN_KEY_FILE "key"
#define LIVE_FILE "live"
#define SUMMARY_PREFIX "summary-"
#define DETAIL_PREFIX "detail-"

typedef ARRAY(char *) path_list;

void path_list_free(path_list *paths);

/* The paths of a folder's entries whose names start with `prefix`, in order of name, hidden ones left out. */
path_list folder_list(const char *folder, const char *prefix);

char *segment_path(const char *part, const char *prefix, uint32_t number);

/* Like mkdir -p. Returns 0 or a negative errno. */
int folder_make(const char *path);

bool is_part(const char *path);

/* The parts under a run, or under one host's folder of a run, by host and then by age. */
path_list run_parts(const char *run);

/* The runs in a folder, the one begun last at the end. */
path_list runs_in(const char *folder);

/* The newest run in a folder that has this key, or NULL. */
char *run_with_key(const char *folder, uint64_t key);

/* Makes or reopens the folder of a run, and returns its path, or NULL with errno set. With no name, one is made from
 * the date and the script; a run that `continues` is then looked up by its key first. */
char *run_folder_open(const char *folder, const char *name, const char *script, uint64_t key, bool continues);

/* A name as one harmless component of a path. */
char *folder_name_for(const char *name);
