#include "tools/import/repair.h"

#include <ctype.h>
#include <endian.h>
#include <string.h>
#include <strings.h>

#include "proto/record.h"

/* Enough for a name over the limit even if every character is written as \uXXXX. */
enum {
    MAX_TOKEN_BYTES = 8 * LIMIT_NAME_BYTES
};

static const char NO_NUMBER[2] = {'"', '"'};

/* 0 for a backslash that begins no escape. */
static size_t escape_length(const char *backslash)
{
    if (backslash[1] != 'u')
        return backslash[1] && strchr("\"\\/bfnrt", backslash[1]) ? 2 : 0;
    for (int i = 2; i < 6; i++)
        if (!isxdigit((unsigned char)backslash[i]))
            return 0;
    return 6;
}

/* How many of the next eight bytes of a string need no care. Most of a trace is such bytes. */
static size_t plain_length(const char *in)
{
    const uint64_t ones = UINT64_MAX / 0xff;
    uint64_t bytes;
    memcpy(&bytes, in, sizeof bytes);
    bytes = le64toh(bytes);
    /* A byte borrows if it is a quote, a backslash, or below a space. */
    uint64_t borrows = ((bytes ^ '"' * ones) - ones) | ((bytes ^ '\\' * ones) - ones) | (bytes - ' ' * ones);
    uint64_t marks = borrows & ~bytes & 0x80 * ones;
    return marks ? (size_t)__builtin_ctzll(marks) / 8 : sizeof bytes;
}

static char *mend_string(struct repair *repair, const char **next, const char *end, char *out)
{
    const char *in = *next;
    size_t length = repair->token_length;
    for (size_t plain = sizeof(uint64_t); plain == sizeof(uint64_t) && end - in > 8 && length < MAX_TOKEN_BYTES;) {
        plain = plain_length(in);
        memcpy(out, in, sizeof(uint64_t));
        in += plain;
        out += plain;
        length += plain;
    }
    for (; in < end && *in != '"'; length++) {
        bool is_kept = length < MAX_TOKEN_BYTES;
        if (*in != '\\') {
            *out = (unsigned char)*in < ' ' ? ' ' : *in;
            out += is_kept;
            in++;
            continue;
        }
        size_t escape = escape_length(in);
        if (is_kept)
            out = escape ? mempcpy(out, in, escape) : mempcpy(out, "\\\\", 2);
        in += escape ? escape : 1;
    }
    if (in < end) {
        *out++ = *in++;
        repair->in_string = false;
    }
    repair->token_length = length;
    *next = in;
    return out;
}

static bool begins_non_number(const char *word)
{
    word += *word == '-';
    return (*word | ' ') == 'n' ? strncasecmp(word, "nan", 3) == 0
                                : (*word | ' ') == 'i' && strncasecmp(word, "inf", 3) == 0;
}

static char *mend_punctuation(struct repair *repair, char token, char *out)
{
    if (repair->last_token == ':' && (token == ',' || token == '}'))
        out = mempcpy(out, NO_NUMBER, sizeof NO_NUMBER);
    if (repair->owes_comma && token != ',' && token != ']' && token != '}')
        *out++ = ',';
    repair->owes_comma = token == ',';
    if (token != ',')
        *out++ = token;
    repair->in_string = token == '"';
    repair->skips_word = false;
    repair->token_length = 0;
    return out;
}

static char *mend_word(struct repair *repair, const char *in, char *out)
{
    if (repair->owes_comma)
        *out++ = ',';
    repair->owes_comma = false;
    if (!repair->token_length++ && begins_non_number(in)) {
        repair->skips_word = true;
        return mempcpy(out, NO_NUMBER, sizeof NO_NUMBER);
    }
    *out = *in;
    return out + (!repair->skips_word && repair->token_length < MAX_TOKEN_BYTES);
}

size_t repair_json(struct repair *repair, const char **next, const char *end, char *out)
{
    const char *first = out, *in = *next;
    struct repair state = *repair;
    while (in < end) {
        if (state.in_string) {
            out = mend_string(&state, &in, end, out);
            continue;
        }
        switch (*in) {
        case '\n':
            *out++ = '\n';
            break;
        case ' ':
        case '\t':
        case '\r':
            break;
        case '"':
        case ',':
        case ':':
        case '{':
        case '}':
        case '[':
        case ']':
            out = mend_punctuation(&state, *in, out);
            state.last_token = *in;
            break;
        default:
            out = mend_word(&state, in, out);
            for (; in + 1 < end && in[1] >= '0' && in[1] <= '9' && !state.skips_word &&
                   state.token_length < MAX_TOKEN_BYTES;
                 state.token_length++)
                *out++ = *++in;
            state.last_token = 0;
        }
        in++;
    }
    *repair = state;
    *next = in;
    return (size_t)(out - first);
}
