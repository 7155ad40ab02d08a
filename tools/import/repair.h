/* torch.profiler prints its JSON by hand, and some of it is not JSON. This filter mends what a parser would stop at:
 * NaN and infinities, control characters and lone backslashes in strings, a comma too many, and a missing value. It
 * also cuts overlong tokens, which a parser would hold in memory whole. Line breaks between tokens are kept. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum {
    REPAIR_LOOKAHEAD = 8,
    REPAIR_MAX_GROWTH = 3, /* bytes out for each byte in */
};

struct repair {
    bool in_string, owes_comma, skips_word;
    char last_token;
    size_t token_length;
};

/* Mends the bytes before `end` into `out`, and returns how many it wrote. REPAIR_LOOKAHEAD bytes from `end` on must be
 * readable: the next of the file, or zeros. `*next` may be left a little past `end`. */
size_t repair_json(struct repair *repair, const char **next, const char *end, char *out);
