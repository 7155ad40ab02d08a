/* Sending a part from its spool to S3, in batches of files that never change. Nothing here blocks: a command does the
 * sending. The spool is an ordinary run, under the ordinary budgets. */
#pragma once

#include "collector/store/store.h"

struct upload;

/* The local folder that stands for a folder of runs in S3. Returns NULL with errno set. */
char *upload_spool_for(const char *address);

/* The store is a part of `run`, a folder in that spool. */
struct upload *upload_begin(struct store *store, const char *run, const char *address, uint64_t now_ns);

/* Starts a batch if one is due, and looks after the one that is under way. */
void upload_tend(struct upload *upload, uint64_t now_ns);

/* Asks for all that has been recorded up to `until_ns` to go soon. */
void upload_hurry(struct upload *upload, uint64_t until_ns);

enum upload_outlook {
    UPLOAD_DONE,
    UPLOAD_PENDING,
    UPLOAD_DOUBTFUL, /* a batch has failed since, and none has ever got through */
    UPLOAD_HOPELESS, /* a batch has failed since, for a reason that lasts */
};

/* For what had been recorded by that time. */
enum upload_outlook upload_outlook(const struct upload *upload, uint64_t until_ns);

/* A line for the job's log that nobody has taken yet, or NULL. The caller frees it. */
char *upload_take_notice(struct upload *upload);

/* Before the job's last words: repeats a failure that was told of long ago, or tells that a batch is still going. */
void upload_remind(struct upload *upload, uint64_t now_ns);

/* For another program: whether the last batch of any part of a run in a spool has failed. */
bool upload_has_failed(const char *run);

/* Stops a batch that is under way. Removes the part from the spool if it is finished and all of it has been sent. */
void upload_end(struct upload *upload);
