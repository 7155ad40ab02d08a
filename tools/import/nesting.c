/* Labels overlap for good reasons: Lightning's, for one, reach across the ends of steps. A range that outlives the one
 * around it is ended with it and resumed at once, which keeps its total, its count and its GPU time. Frames and
 * operators overlap only through rounding and clock error, so of two that do, one is shortened. */
#include "tools/import/nesting.h"

enum {
    MAX_RESUMED = 8,    /* at one time. More would let a few events make millions of records */
    ROUNDING_NS = 2000, /* times may be whole microseconds */
    MAX_RANGE_DEPTH = LIMIT_STACK_DEPTH / 2,
};

void nesting_free(struct nesting *nesting)
{
    for (int stack = 0; stack < STACK_COUNT; stack++)
        ARRAY_FREE(&nesting->stacks[stack]);
}

void nesting_write(struct nesting *nesting, struct round_record record)
{
    record.time_ns = nesting->now_ns;
    rounds_add(nesting->rounds, nesting->ring, &record);
}

struct span *nesting_top(struct nesting *nesting, enum stack_id stack)
{
    size_t depth = nesting->stacks[stack].count;
    return depth ? &nesting->stacks[stack].items[depth - 1] : NULL;
}

static uint64_t due_ns(struct nesting *nesting, enum stack_id stack)
{
    const struct span *top = nesting_top(nesting, stack);
    return top ? top->due_ns : UINT64_MAX;
}

static void move_to(struct nesting *nesting, uint64_t time_ns)
{
    nesting->now_ns = time_ns > nesting->now_ns ? time_ns : nesting->now_ns;
}

static void push(struct nesting *nesting, enum stack_id stack, struct span span, bool is_resumed)
{
    uint64_t outer_ns = due_ns(nesting, stack);
    span.due_ns = span.end_ns < outer_ns ? span.end_ns : outer_ns;
    *ARRAY_PUSH(&nesting->stacks[stack]) = span;
    if (stack == STACK_OPERATORS)
        return;
    if (stack == STACK_LABELS)
        nesting_write(nesting, (struct round_record){.kind = EVENT_NOTE,
                                                     .note = NOTE_RANGE_PUSH,
                                                     .args = {DOMAIN_LABEL, is_resumed},
                                                     .arg_count = 1 + is_resumed,
                                                     .text = span.name->text,
                                                     .text_length = span.name->length});
    else if (span.is_inferred)
        nesting_write(nesting,
                      (struct round_record){
                          .kind = EVENT_NOTE, .note = NOTE_OPEN_FRAME, .args = {span.name->id}, .arg_count = 1});
    else
        nesting_write(nesting, (struct round_record){.kind = EVENT_ENTER, .name = span.name->id});
}

static struct span pop(struct nesting *nesting, enum stack_id stack)
{
    struct span span = nesting->stacks[stack].items[--nesting->stacks[stack].count];
    /* The summaries of a step close at its end, so that end comes after all that is earlier, and before the rest. */
    if (span.is_step)
        rounds_end(nesting->rounds);
    if (stack == STACK_FRAMES)
        nesting_write(nesting, (struct round_record){.kind = EVENT_EXIT});
    else if (stack == STACK_OPERATORS)
        nesting_write(nesting, (struct round_record){.kind = EVENT_NOTE,
                                                     .note = NOTE_OPERATOR_END,
                                                     .args = {nesting->stacks[stack].count + 1},
                                                     .arg_count = 1});
    else
        nesting_write(nesting, (struct round_record){
                                   .kind = EVENT_NOTE, .note = NOTE_RANGE_POP, .args = {DOMAIN_LABEL}, .arg_count = 1});
    if (span.is_step)
        rounds_end(nesting->rounds);
    return span;
}

/* Pops the spans that are due before `limit_ns`, pushes `inserted` if it is not NULL, and resumes those not over. */
static void unwind(struct nesting *nesting, enum stack_id stack, uint64_t limit_ns, const struct span *inserted)
{
    struct span resumed[MAX_RESUMED];
    size_t count = 0;
    while (due_ns(nesting, stack) < limit_ns) {
        struct span span = pop(nesting, stack);
        if (span.end_ns <= nesting->now_ns + (stack == STACK_LABELS ? 0 : ROUNDING_NS))
            continue;
        if (stack != STACK_LABELS || span.is_step || count == MAX_RESUMED)
            nesting->shortened += !span.is_inferred;
        else
            resumed[count++] = span;
    }
    if (inserted)
        push(nesting, stack, *inserted, false);
    while (count)
        push(nesting, stack, resumed[--count], true);
}

void nesting_advance(struct nesting *nesting, uint64_t time_ns)
{
    for (;;) {
        enum stack_id next = STACK_FRAMES;
        for (enum stack_id stack = STACK_OPERATORS; stack < STACK_COUNT; stack++)
            next = due_ns(nesting, stack) < due_ns(nesting, next) ? stack : next;
        uint64_t next_ns = due_ns(nesting, next);
        if (next_ns > time_ns)
            return;
        move_to(nesting, next_ns);
        unwind(nesting, next, next_ns + 1, NULL);
    }
}

void nesting_catch_up(struct nesting *nesting, uint64_t time_ns)
{
    const struct span *top = nesting_top(nesting, STACK_FRAMES);
    if (!top || !top->is_inferred || due_ns(nesting, STACK_LABELS) <= time_ns)
        nesting_advance(nesting, time_ns);
}

void nesting_write_at(struct nesting *nesting, uint64_t time_ns, struct round_record record)
{
    nesting_catch_up(nesting, time_ns);
    for (enum stack_id stack = 0; stack < STACK_COUNT; stack++)
        time_ns = due_ns(nesting, stack) < time_ns ? due_ns(nesting, stack) : time_ns;
    move_to(nesting, time_ns);
    nesting_write(nesting, record);
}

bool nesting_begin(struct nesting *nesting, enum stack_id stack, uint64_t start_ns, struct span span)
{
    nesting_advance(nesting, start_ns);
    move_to(nesting, start_ns);
    if (nesting->stacks[stack].count >= (stack == STACK_FRAMES ? LIMIT_STACK_DEPTH : MAX_RANGE_DEPTH - 1)) {
        nesting->too_deep++;
        return false;
    }
    /* A step is never split: what would end inside it goes inside it. */
    if (span.is_step && stack != STACK_FRAMES) {
        unwind(nesting, stack, span.end_ns, &span);
        return true;
    }
    /* A frame that lies mostly past the end of another follows that one. So does an operator, if rounding explains it.
     */
    uint64_t reach_ns = (span.end_ns - start_ns) / 2;
    if (stack == STACK_OPERATORS && reach_ns > ROUNDING_NS)
        reach_ns = ROUNDING_NS;
    unwind(nesting, stack, stack == STACK_LABELS ? 0 : start_ns + reach_ns, &span);
    return true;
}

void nesting_extend(struct nesting *nesting, uint64_t end_ns)
{
    struct span *top = nesting_top(nesting, STACK_FRAMES);
    uint64_t outer_ns = nesting->stacks[STACK_FRAMES].count > 1 ? top[-1].due_ns : UINT64_MAX;
    top->end_ns = end_ns > top->end_ns ? end_ns : top->end_ns;
    top->due_ns = top->end_ns < outer_ns ? top->end_ns : outer_ns;
}
