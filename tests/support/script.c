#include "tests/support/script.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "collector/format/activity.h"
#include "collector/support/text.h"
#include "proto/fields.h"
#include "tests/support/story.h"
#include "tests/unit/unit.h"

static const char *const NOTE_WORDS[NOTE_TYPE_COUNT] = {
    [NOTE_THREAD] = "thread",       [NOTE_THREAD_END] = "thread_end", [NOTE_STACK_CUT] = "cut",
    [NOTE_RANGE_PUSH] = "push",     [NOTE_RANGE_POP] = "pop",         [NOTE_MARK] = "mark",
    [NOTE_RANGE_START] = "start",   [NOTE_RANGE_END] = "end",         [NOTE_COLLECTIVE] = "collective",
    [NOTE_OPTIMIZER] = "optimizer", [NOTE_EXCEPTION] = "exception",   [NOTE_MODEL] = "model",
    [NOTE_COUNTER] = "counter",     [NOTE_HANDLE] = "handle",         [NOTE_DDP] = "reduces",
    [NOTE_SAMPLE] = "sample",       [NOTE_MODULE] = "module",         [NOTE_BATCH] = "input",
};

struct teller {
    struct story story;
    uint64_t now_us;
    uint32_t ring, line;
    bool is_killed;
};

static enum actor actor_of(const char *word)
{
    ck_assert_msg(story_actor(word), "no actor is called %s", word);
    return story_actor(word);
}

static void tell_note(struct teller *teller, const char *word, char *rest)
{
    enum note_type type = 0;
    while (type < NOTE_TYPE_COUNT && !(NOTE_WORDS[type] && strcmp(NOTE_WORDS[type], word) == 0))
        type++;
    ck_assert_msg(type < NOTE_TYPE_COUNT, "no note is called %s", word);
    uint64_t args[NOTE_ARGS] = {0};
    for (size_t i = 0; i < NOTE_ARGS && isdigit(*rest); rest += *rest == ',')
        args[i++] = strtoull(rest, &rest, 10);
    for (char *space = rest; (space = strchr(space, '~'));)
        *space = ' ';
    story_note(&teller->story, teller->ring, teller->now_us, type, args, *rest == '\'' ? rest + 1 : NULL);
}

static void tell_word(struct teller *teller, char *word)
{
    struct story *story = &teller->story;
    char *rest = word + strcspn(word, "(:="), sign = *rest;
    if (sign)
        *rest++ = '\0';
    if (sign == '=') {
        tell_note(teller, word, rest);
    } else if (sign == '(') {
        story_enter_at(story, teller->ring, teller->now_us, actor_of(word), teller->line);
    } else if (sign == ':') {
        story_enter_at(story, teller->ring, teller->now_us, actor_of(word), teller->line);
        teller->now_us += 1000 * strtoull(rest, NULL, 10);
        story_leave(story, teller->ring, teller->now_us);
    } else if (word[0] == '#') {
        teller->line = (uint32_t)strtoul(word + 1, NULL, 10);
    } else if (isdigit(word[0])) {
        teller->now_us += 1000 * strtoull(word, NULL, 10);
    } else if (word[0] == '@') {
        teller->ring = (uint32_t)strtoul(word + 1, NULL, 10);
    } else if (strcmp(word, "killed") == 0) {
        teller->is_killed = true;
    } else {
        ck_assert_msg(strcmp(word, ")") == 0 || strcmp(word, "!)") == 0, "%s means nothing", word);
        if (word[0] == '!')
            story_note(story, teller->ring, teller->now_us, NOTE_UNWIND, (uint64_t[NOTE_ARGS]){0}, NULL);
        story_leave(story, teller->ring, teller->now_us);
    }
}

/* Up to the end of the script, or of the brackets that it is in. Returns what follows. */
static const char *tell_words(struct teller *teller, const char *script)
{
    char word[128];
    for (int length; sscanf(script, "%127s%n", word, &length) == 1;) {
        script += length;
        if (strcmp(word, "]") == 0)
            break;
        const char *body = script;
        if (text_ends_with(word, "x["))
            for (unsigned long left = strtoul(word, NULL, 10); left; left--)
                script = tell_words(teller, body);
        else
            tell_word(teller, word);
    }
    return script;
}

/* Builds one of a result's lists. */
struct result_list {
    char *text;
    char item[RESULT_BYTES], last[RESULT_BYTES];
    unsigned repeats; /* of `last` */
};

__attribute__((format(printf, 3, 4))) static void append(char *text, const char *separator, const char *format, ...)
{
    char addition[RESULT_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(addition, sizeof addition, format, arguments);
    va_end(arguments);
    size_t used = strlen(text);
    EXPECT(snprintf(text + used, RESULT_BYTES - used, "%s%s", used ? separator : "", addition) <
           (int)(RESULT_BYTES - used));
}

static void add_number(struct result_list *list, const char *key, uint64_t value)
{
    append(list->item, " ", "%s=%" PRIu64, key, value);
}

static void add_unless_zero(struct result_list *list, const char *key, uint64_t value)
{
    if (value)
        add_number(list, key, value);
}

static void end_list(struct result_list *list)
{
    if (list->repeats > 1)
        append(list->text, " | ", "%ux %s", list->repeats, list->last);
    else if (list->repeats)
        append(list->text, " | ", "%s", list->last);
    list->repeats = 0;
}

static void end_item(struct result_list *list)
{
    if (strcmp(list->item, list->last) != 0)
        end_list(list);
    list->repeats++;
    memcpy(list->last, list->item, sizeof list->last);
    list->item[0] = '\0';
}

static void list_steps(const struct story *story, size_t first, struct result_list list)
{
    for (size_t step = first; step < story->step_count; step++, end_item(&list)) {
        for (int phase = 0; phase < FINE_PHASE_COUNT; phase++)
            add_unless_zero(&list, PHASE_NAMES[phase], story->phases_us[step][phase] / 1000);
        for (size_t id = 0; id < COUNTER_COUNT; id++)
            add_unless_zero(&list, counter_of(id)->key, story->counters[step][id]);
    }
    end_list(&list);
}

static void list_stages(const Pb__Process *process, struct result_list list)
{
    for (size_t i = 0; i < process->n_stages; i++, end_item(&list)) {
        append(list.item, " ", "%s", process->stages[i]->name);
        add_number(&list, "batches", process->stages[i]->batches);
        add_unless_zero(&list, "evaluation", process->stages[i]->evaluation_batches);
        add_number(&list, "ms", process->stages[i]->total_ns / NS_PER_MS);
    }
    end_list(&list);
}

static void add_activities(struct result_list *list, const char *when, const uint64_t *ns, size_t count)
{
    for (size_t activity = 0; activity < count; activity++) {
        if (ns[activity] >= NS_PER_MS && !list->item[0])
            append(list->item, " ", "%s", when);
        add_unless_zero(list, ACTIVITY_NAMES[activity], ns[activity] / NS_PER_MS);
    }
    if (list->item[0])
        end_item(list);
}

static void list_outside(const Pb__OutsideSteps *outside, struct result_list list)
{
    add_activities(&list, "before", outside->before_ns, outside->n_before_ns);
    add_activities(&list, "between", outside->between_ns, outside->n_between_ns);
    add_activities(&list, "after", outside->after_ns, outside->n_after_ns);
    end_list(&list);
}

static void list_collectives(const struct story *story, struct result_list list)
{
    ARRAY_EACH (slot, &story->collectives) {
        const Pb__Collective *collective = *slot;
        append(list.item, " ", "%s step=%d", collective->operation, collective->step);
        add_number(&list, "ms", (collective->end_ns - collective->entry_ns) / NS_PER_MS);
        if (collective->group)
            append(list.item, " ", "group=%s size=%u", collective->group, collective->group_size);
        if (collective->has_sequence)
            add_number(&list, "sequence", collective->sequence);
        if (collective->has_send_peer)
            append(list.item, " ", "to=%u#%u", collective->send_peer, collective->send_sequence);
        if (collective->has_recv_peer)
            append(list.item, " ", "from=%u#%u", collective->recv_peer, collective->recv_sequence);
        if (collective->precedes_forward)
            append(list.item, " ", "before_forward");
        if (collective->has_called_ns)
            add_number(&list, "early", (collective->entry_ns - collective->called_ns) / NS_PER_MS);
        add_unless_zero(&list, "asleep", collective->asleep_ns / NS_PER_MS);
        add_unless_zero(&list, "running", collective->running_ns / NS_PER_MS);
        if (collective->module)
            append(list.item, " ", "module=%s", collective->module);
        if (collective->is_async || collective->inferred)
            append(list.item, " ", collective->inferred ? "inferred" : "async");
        end_item(&list);
    }
    end_list(&list);
}

static void list_calls(const Pb__Process *process, struct result_list list)
{
    for (size_t i = 0; i < process->n_calls; i++, end_item(&list)) {
        const Pb__Call *call = process->calls[i];
        ProtobufCBinaryData caller = call->caller->name->text;
        append(list.item, " ", "%s step=%u by=%.*s", call->operation, call->step, (int)caller.len, caller.data);
        add_unless_zero(&list, "ordinal", call->ordinal);
    }
    end_list(&list);
}

static void list_trainings(const Pb__Process *process, struct result_list list)
{
    for (size_t i = 0; i < process->n_trainings; i++, end_item(&list)) {
        add_number(&list, "from", process->trainings[i]->first_step);
        if (process->trainings[i]->exception)
            append(list.item, " ", "%s", process->trainings[i]->exception->text);
    }
    end_list(&list);
}

static void list_windows(const struct story *story, struct result_list list)
{
    for (size_t i = 0; i < story->windows.count; i++, end_item(&list))
        append(list.item, " ", "%u:%u", story->windows.items[i]->first_step, story->windows.items[i]->end_step);
    end_list(&list);
}

static void list_ranges(const struct story *story, struct result_list list)
{
    ARRAY_EACH (window, &story->windows) {
        for (size_t i = 0; i < (*window)->n_names; i++) {
            const Pb__Name *name = (*window)->names[i];
            if (name->kind != PB__NAME_KIND__NAME_RANGE)
                continue;
            append(list.item, " ", "%.*s domain=%u", (int)name->text.len, name->text.data, name->line);
            add_number(&list, "calls", (*window)->calls[i]);
            add_number(&list, "ms", (*window)->total_ns[i] / NS_PER_MS);
            end_item(&list);
        }
    }
    end_list(&list);
}

const struct script_result *tell_marked(const char *step_marker, const char *script)
{
    struct teller teller = {0};
    story_begin_marked(&teller.story, step_marker);
    tell_words(&teller, script);
    timeline_finish(teller.story.timeline, STORY_START_NS + 1000 * teller.now_us, teller.is_killed);

    struct pool pool = {0};
    Pb__Process process = PB__PROCESS__INIT;
    PB_SET(&process, ending, teller.is_killed ? PB__ENDING__ENDING_SIGNAL : PB__ENDING__ENDING_EXIT);
    timeline_describe(teller.story.timeline, &process, &pool);

    static struct script_result result;
    result = (struct script_result){.step_count = (unsigned)teller.story.step_count - process.lead_in_steps,
                                    .only_infers = process.only_infers};
    list_steps(&teller.story, process.lead_in_steps, (struct result_list){.text = result.steps});
    list_stages(&process, (struct result_list){.text = result.stages});
    list_collectives(&teller.story, (struct result_list){.text = result.collectives});
    list_outside(process.outside_steps, (struct result_list){.text = result.outside});
    list_calls(&process, (struct result_list){.text = result.calls});
    list_trainings(&process, (struct result_list){.text = result.trainings});
    list_ranges(&teller.story, (struct result_list){.text = result.ranges});
    list_windows(&teller.story, (struct result_list){.text = result.windows});
    append(result.startup, " ", "import=%" PRIu64 " compile=%" PRIu64, process.import_ns / NS_PER_MS,
           process.compile_ns / NS_PER_MS);
    append(result.idle, " ", "early=%" PRIu64 " later=%" PRIu64, process.early_idle_ns / NS_PER_MS,
           process.idle_ns / NS_PER_MS);
    append(result.side, " ", "threads=%u steps=%" PRIu64 " ms=%" PRIu64, process.side_threads, process.side_steps,
           process.side_steps_ns / NS_PER_MS);
    pool_free(&pool);
    story_free(&teller.story);
    return &result;
}

const struct script_result *tell(const char *script)
{
    return tell_marked("", script);
}
