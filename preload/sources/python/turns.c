/* As in the collector's beats.c, the strongest thing that the loop has done counts. A turn ends when every optimizer
 * has stepped, or else with a backward pass, or else when a module is called again. */
#include "preload/sources/python/turns.h"

#include "preload/guest/fork_reset.h"
#include "preload/recorder/slots.h"
#include "preload/sources/python/code.h"
#include "preload/sources/python/models.h"
#include "preload/sources/python/probe_table.h"

enum {
    MAX_MEMBERS = 32,
    /* So many beats without it, and an optimizer or a thread is no longer waited for. */
    PATIENCE = 16,
};

enum beat {
    BEAT_NONE,
    BEAT_PASS,
    BEAT_BACKWARD,
    BEAT_UPDATE
};

static struct loop {
    const struct writer *thread;
    enum beat beat;
    uint64_t turns;
    unsigned foreign_beats, repeats;

    /* The loop's optimizers, or the modules of this turn. */
    struct member {
        const void *identity;
        bool has_acted;
    } members[MAX_MEMBERS];
    size_t member_count;

    bool expects_optimizer, has_had_backward, has_gradients, has_updated_in_backward;
    uint32_t models;
} loop;

/* A rule gives it to the frame's entry alone. */
static _Thread_local const void *stepping_optimizer __attribute__((tls_model("initial-exec")));

static bool is_called_from(const struct writer *writer, enum probe_kind kind)
{
    for (uint32_t depth = 0; depth + 1 < writer->depth && depth < LIMIT_STACK_DEPTH; depth++)
        if (writer->frames[depth].identity && probe_table[writer->frames[depth].flags & FRAME_PROBE_MASK].kind == kind)
            return true;
    return false;
}

/* What a thread changes in torch's callbacks there is undone after the node. */
static bool is_in_backward(const struct writer *writer)
{
    return writer->autograd_device || is_called_from(writer, PROBE_AUTOGRAD);
}

static void restart(const struct writer *writer, enum beat beat)
{
    loop.thread = writer;
    loop.beat = beat;
    loop.turns = loop.member_count = loop.repeats = 0;
}

static bool counts(const struct writer *writer, enum beat beat)
{
    if (beat < loop.beat)
        return false;
    if (beat > loop.beat || (writer != loop.thread && ++loop.foreign_beats > PATIENCE))
        restart(writer, beat);
    loop.foreign_beats = writer == loop.thread ? 0 : loop.foreign_beats;
    return writer == loop.thread;
}

static void announce(struct writer *writer)
{
    if (slots.on_turn)
        slots.on_turn(writer, loop.turns);
}

static void end_turn(struct writer *writer)
{
    loop.turns++;
    announce(writer);
}

static struct member *find_member(const void *identity)
{
    for (size_t i = 0; i < loop.member_count; i++)
        if (loop.members[i].identity == identity)
            return &loop.members[i];
    return NULL;
}

static void add_member(const void *identity, bool has_acted)
{
    if (loop.member_count < MAX_MEMBERS)
        loop.members[loop.member_count++] = (struct member){identity, has_acted};
}

void turns_optimizer_is_built(void)
{
    loop.expects_optimizer = true;
}

void turns_pass_begins(struct writer *writer, const void *module)
{
    bool is_first = loop.beat == BEAT_NONE;
    if (loop.beat > BEAT_PASS || is_in_backward(writer) || !counts(writer, BEAT_PASS))
        return;
    if (is_first)
        announce(writer);
    if (loop.expects_optimizer)
        return;
    if (find_member(module)) {
        loop.member_count = 0;
        end_turn(writer);
    }
    add_member(module, true);
}

void turns_backward_ends(struct writer *writer)
{
    if (is_in_backward(writer))
        return;
    loop.has_had_backward = loop.has_gradients = true;
    bool has_updated = loop.has_updated_in_backward;
    loop.has_updated_in_backward = false;
    if (has_updated ? counts(writer, BEAT_UPDATE) : !loop.expects_optimizer && counts(writer, BEAT_BACKWARD))
        end_turn(writer);
}

void turns_update_begins(const struct writer *writer, const void *optimizer)
{
    if (!is_called_from(writer, PROBE_OPTIMIZER))
        stepping_optimizer = optimizer;
}

static size_t members_that_acted(void)
{
    size_t count = 0;
    for (size_t i = 0; i < loop.member_count; i++)
        count += loop.members[i].has_acted;
    return count;
}

/* Those that have not acted are dropped. */
static void end_turn_of_members(struct writer *writer)
{
    size_t kept = 0;
    for (size_t i = 0; i < loop.member_count; i++)
        if (loop.members[i].has_acted)
            loop.members[kept++] = (struct member){loop.members[i].identity, false};
    loop.member_count = kept;
    loop.repeats = 0;
    end_turn(writer);
}

static void take_update(struct writer *writer, const void *optimizer, bool has_new_gradients)
{
    struct member *member = find_member(optimizer);
    size_t acted = members_that_acted();
    /* One that follows the end of a turn had its part in that turn: ZeRO steps once for each group of parameters, and
     * the first turn ends before the second optimizer is known. */
    bool joins_last_turn = loop.turns && !acted && (!has_new_gradients || (!member && loop.turns == 1));
    if (!member)
        add_member(optimizer, !joins_last_turn);
    else
        member->has_acted = !joins_last_turn;
    if (joins_last_turn)
        return;
    loop.repeats += has_new_gradients;
    if (members_that_acted() == loop.member_count || loop.repeats > PATIENCE)
        end_turn_of_members(writer);
}

void turns_update_ends(struct writer *writer)
{
    if (is_called_from(writer, PROBE_OPTIMIZER))
        return;
    if (is_in_backward(writer)) {
        loop.has_updated_in_backward = true;
        return;
    }
    if (!counts(writer, BEAT_UPDATE))
        return;
    if (loop.models != models_count() && loop.turns > 1)
        restart(writer, BEAT_UPDATE);
    loop.models = models_count();
    bool has_new_gradients = loop.has_gradients || !loop.has_had_backward;
    loop.has_gradients = false;
    take_update(writer, stepping_optimizer, has_new_gradients);
}

void turns_forget(void)
{
    loop = (struct loop){0};
}

RESET_IN_FORK_CHILD(forget_loop)
{
    loop = (struct loop){.expects_optimizer = loop.expects_optimizer};
}
