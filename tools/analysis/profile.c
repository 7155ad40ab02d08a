#include "tools/analysis/profile.h"

#include "collector/format/culprit.h"
#include "collector/format/name_kinds.h"
#include "tools/analysis/figures.h"
#include "tools/text/terminal.h"

const struct scope WHOLE_RUN = {0, UINT32_MAX, 0, UINT64_MAX, true};

struct scope scope_in_steps(uint32_t first_step, uint32_t end_step)
{
    return (struct scope){first_step, end_step, 0, UINT64_MAX, false};
}

struct scope scope_in_time(const struct process *process, uint32_t first_step, uint32_t end_step)
{
    struct scope scope = WHOLE_RUN;
    scope.takes_pauses = false;
    if (process->steps.count)
        scope.from_ns = first_step < process->steps.count ? process_step(process, first_step).start_ns
                                                          : process_step(process, process->steps.count - 1).end_ns;
    if (end_step && end_step <= process->steps.count)
        scope.to_ns = process_step(process, end_step - 1).end_ns;
    return scope;
}

bool window_is_in(const struct window *window, struct scope scope)
{
    if ((window->precedes_steps && scope.end_step != UINT32_MAX) || (window->is_paused && !scope.takes_pauses))
        return false;
    /* A window in which no step ended lies within the step that it began in. */
    uint32_t end_step = window->end_step > window->first_step ? window->end_step : window->first_step + 1;
    return window->first_step < scope.end_step && end_step > scope.first_step && window->start_ns <= scope.to_ns &&
           window->end_ns >= scope.from_ns;
}

struct scope selected_scope(const struct job *job, const struct member *member)
{
    const struct selection *selection = &job->selection;
    if (!selection->has_steps || !job->ranks.count)
        return WHOLE_RUN;
    if (member->role == ROLE_RANK)
        return (struct scope){selection->first_step, selection->end_step, 0, UINT64_MAX, true};
    struct scope scope = scope_in_time((member->rank ? member->rank : job->ranks.items)->process, selection->first_step,
                                       selection->end_step);
    scope.takes_pauses = true;
    return scope;
}

struct sides sides_of_change(const struct rank *rank, uint32_t onset)
{
    struct sides sides = {scope_in_steps(rank->first_step, onset), scope_in_steps(onset, rank->end_step)};
    const window_list *windows = process_windows(rank->process);
    ARRAY_EACH (window, windows) {
        if (window->first_step < onset && window->end_step > onset) {
            sides.before.end_step = window->first_step > rank->first_step ? window->first_step : onset;
            sides.after.first_step = window->end_step < rank->end_step ? window->end_step : onset;
        }
    }
    return sides;
}

struct scope scope_within_steps(const struct process *process, struct step_range steps)
{
    struct step_range within = {UINT32_MAX, 0};
    const window_list *windows = process_windows(process);
    ARRAY_EACH (window, windows)
        if (window->first_step >= steps.first && window->end_step <= steps.end && !window->is_paused)
            within = steps_spanning(within, (struct step_range){window->first_step, window->end_step});
    steps = step_count(within) ? within : steps;
    return scope_in_steps(steps.first, steps.end);
}

void total_add(struct total *by_symbol, const struct symbol *symbol, const struct total *part)
{
    struct total *sum = &by_symbol[symbol->index];
    sum->symbol = symbol;
    sum->calls += part->calls;
    sum->self_ns += part->self_ns;
    sum->gpu_ns += part->gpu_ns;
    sum->total_ns += part->total_ns;
}

void totals_add(struct total *by_symbol, const struct process *process, struct scope scope)
{
    const window_list *windows = process_windows(process);
    ARRAY_EACH (window, windows) {
        for (size_t i = 0, count = window_is_in(window, scope) ? window->total_count : 0; i < count; i++) {
            const struct total *part = &window->totals[i];
            total_add(by_symbol, part->symbol->function, part);
        }
    }
}

static int compare_sites(const void *first, const void *second)
{
    const struct site *a = first, *b = second;
    return a->function != b->function ? COMPARE(a->function->index, b->function->index) : COMPARE(a->line, b->line);
}

static void site_add(struct site *sum, const struct site *part)
{
    for (int kind = 0; kind < SITE_KINDS; kind++)
        sum->ns[kind] += part->ns[kind];
    for (int i = 0; i < PART_COUNT; i++)
        sum->parts_ns[i] += part->parts_ns[i];
    sum->asleep_ns += part->asleep_ns;
    sum->running_ns += part->running_ns;
    sum->own_sampled_ns += part->own_sampled_ns;
    sum->blocked_ns += part->blocked_ns;
    sum->syncs += part->syncs;
    sum->allocation_ns += part->allocation_ns;
    sum->gpu_ns += part->gpu_ns;
    sum->gpu_idle_ns += part->gpu_idle_ns;
}

static void merge_like_sites(struct sites *sites)
{
    ARRAY_SORT(&sites->list, compare_sites);
    size_t kept = 0;
    ARRAY_EACH (site, &sites->list) {
        if (kept && compare_sites(&sites->list.items[kept - 1], site) == 0)
            site_add(&sites->list.items[kept - 1], site);
        else
            sites->list.items[kept++] = *site;
    }
    sites->list.count = kept;
}

void sites_place_unsampled_time(struct sites *sites)
{
    ARRAY_EACH (site, &sites->list) {
        if (site->line)
            continue;
        uint64_t most_ns = 0;
        site->line = site->function->line;
        for (const struct site *other = site + 1;
             other < sites->list.items + sites->list.count && other->function == site->function; other++) {
            if (other->own_sampled_ns > most_ns) {
                most_ns = other->own_sampled_ns;
                site->line = other->line;
            }
        }
    }
    merge_like_sites(sites);
}

static bool is_sample(const struct call_node *node)
{
    return name_kind_of(node->symbol->kind)->is_sample;
}

static const struct symbol *frame_of_node(const struct window *window, const struct call_node *node)
{
    return is_sample(node) && node->parent >= 0 ? window->nodes[node->parent].symbol : node->symbol;
}

struct site site_of_node(const struct window *window, size_t index, const struct heritage *heritage)
{
    const struct call_node *node = &window->nodes[index];
    struct site site = {
        .function = heritage[index].function, .line = heritage[index].line, .gpu_idle_ns = node->gpu_idle_ns};
    Pb__NameKind kind = node->symbol->kind;
    if (heritage[index].is_outside_steps || (node->phase >= FINE_PHASE_COUNT && node->phase != PHASE_COMPILE))
        return (struct site){0};
    if (is_gpu_operation(node->symbol)) {
        site.gpu_ns = node->symbol->communicates ? 0 : node->self_ns;
        return site;
    }
    bool is_part = node->phase >= PHASE_COUNT && node->phase < FINE_PHASE_COUNT;
    site.ns[is_part ? PHASE_OTHER : node->phase == PHASE_COMPILE ? SITE_COMPILE : node->phase] = node->self_ns;
    if (is_part)
        site.parts_ns[node->phase - PHASE_COUNT] = node->self_ns;
    if (is_sample(node) && site_work_ns(&site)) {
        *(kind == PB__NAME_KIND__NAME_ASLEEP ? &site.asleep_ns : &site.running_ns) = node->self_ns;
        site.own_sampled_ns = node->parent >= 0 && heritage[node->parent].is_function ? node->self_ns : 0;
    }
    site.allocation_ns = frame_of_node(window, node)->kind == PB__NAME_KIND__NAME_CUDA_ALLOC ? node->self_ns : 0;
    site.blocked_ns = kind == PB__NAME_KIND__NAME_BLOCKED ? site.ns[PHASE_GPU_WAIT] : 0;
    site.syncs = kind == PB__NAME_KIND__NAME_CUDA_SYNC && node->phase == PHASE_GPU_WAIT ? node->calls : 0;
    return site;
}

/* What followed the last step, such as saving the model, a hang or the exit, belongs to no step. GPU records come late,
 * so their nodes go by the launch's. */
bool node_is_in_steps(const struct process *process, const struct window *window, size_t index)
{
    const struct call_node *node = &window->nodes[index];
    bool has_tail = window->end_step >= process->steps.count && process->steps.count;
    if (node->parent >= 0 && (is_gpu_operation(node->symbol) || node->symbol->kind == PB__NAME_KIND__NAME_BLOCKED))
        index = (size_t)node->parent;
    return !has_tail || index + window->nodes_after_steps < window->node_count;
}

uint32_t window_gpu_step_count(const struct process *process, const struct window *window)
{
    if (!process->info->n_gpu_gaps && !process->info->has_gpu_awaited_from_step)
        return window_step_count(window);
    return steps_with_gpu_data(process, window->first_step, window->end_step);
}

static void add_nodes(struct sites *sites, const struct process *process, const struct window *window, bool takes_tail,
                      bool of_libraries)
{
    bool is_worker = process->info->status->has_worker_id;
    struct heritage *heritage = trace_heritage(window);
    for (size_t i = 0; i < window->node_count; i++) {
        struct site site = site_of_node(window, i, heritage);
        if (of_libraries && site.function) {
            site.function = heritage[i].library;
            site.line = site.function ? site.function->line : 0;
        }
        if (!site.function || !heritage[i].is_on_lead_thread || (is_worker && !heritage[i].is_fetching) ||
            !(takes_tail || node_is_in_steps(process, window, i)))
            continue;
        /* Most nodes are frames of libraries, under the same line as the node before. */
        if (sites->list.count && compare_sites(&sites->list.items[sites->list.count - 1], &site) == 0)
            site_add(&sites->list.items[sites->list.count - 1], &site);
        else
            *ARRAY_PUSH(&sites->list) = site;
    }
    free(heritage);
    merge_like_sites(sites);
    sites->steps += window_step_count(window);
    sites->covered = steps_spanning(sites->covered, (struct step_range){window->first_step, window->end_step});
    sites->gpu_steps += window_gpu_step_count(process, window);
}

void sites_gather(struct sites *sites, const struct process *process, struct scope scope)
{
    const window_list *windows = process_windows(process);
    ARRAY_EACH (window, windows)
        if (window_is_in(window, scope))
            add_nodes(sites, process, window, scope.end_step == UINT32_MAX, false);
}

void sites_gather_libraries(struct sites *sites, const struct process *process, struct scope scope)
{
    const window_list *windows = process_windows(process);
    ARRAY_EACH (window, windows)
        if (window_is_in(window, scope))
            add_nodes(sites, process, window, scope.end_step == UINT32_MAX, true);
}

void sites_merge(struct sites *sites, const struct sites *other, const struct symbol *const *symbols)
{
    ARRAY_EACH (site, &other->list) {
        struct site *copy = ARRAY_PUSH(&sites->list);
        *copy = *site;
        copy->function = symbols[site->function->index];
    }
    merge_like_sites(sites);
    sites->steps += other->steps;
    sites->covered = steps_spanning(sites->covered, other->covered);
    sites->gpu_steps += other->gpu_steps;
}

void sites_add(struct sites *sites, const struct process *process, struct scope scope)
{
    sites_gather(sites, process, scope);
    sites_place_unsampled_time(sites);
}

struct sites sites_of_window(const struct process *process, const struct window *window)
{
    struct sites sites = {0};
    add_nodes(&sites, process, window, false, false);
    sites_place_unsampled_time(&sites);
    return sites;
}

/* A shed function's time is its caller's from a moment that differs from run to run, so here it always is. */
static const struct call_node *lasting_frame(const struct window *window, const struct call_node *node)
{
    while (node->parent >= 0 && (is_sample(node) || node->symbol->is_shed))
        node = &window->nodes[node->parent];
    return node;
}

frame_works frame_works_of_window(const struct process *process, const struct window *window)
{
    frame_works list = {0};
    struct heritage *heritage = trace_heritage(window);
    for (size_t i = 0; i < window->node_count; i++) {
        const struct call_node *node = &window->nodes[i];
        const struct call_node *frame = lasting_frame(window, node);
        struct site site = site_of_node(window, i, heritage);
        if (site.function && heritage[i].is_on_lead_thread && !is_gpu_operation(node->symbol) &&
            node_is_in_steps(process, window, i))
            *ARRAY_PUSH(&list) = (struct frame_work){frame->symbol, frame == node && !is_sample(node) ? node->calls : 0,
                                                     site_work_ns(&site), site.asleep_ns};
    }
    free(heritage);
    return list;
}

const struct site *sites_find(const struct sites *sites, const struct symbol *function, uint32_t line)
{
    struct site wanted = {.function = function, .line = line};
    return sites->list.count ? bsearch(&wanted, sites->list.items, sites->list.count, sizeof wanted, compare_sites)
                             : NULL;
}

uint64_t site_work_ns(const struct site *site)
{
    uint64_t total = 0;
    for (int kind = 0; kind < SITE_KINDS; kind++)
        total += kind == PHASE_COLLECTIVES || kind == PHASE_GPU_WAIT ? 0 : site->ns[kind];
    return total;
}

const char *site_function_name(const struct site *site)
{
    return phrase_keep(function_around(site->function->text));
}

const char *site_text(const struct site *site)
{
    return phrase(site->line ? "%s (%s:%u)" : "%s (%s)", site_function_name(site), basename(site->function->file),
                  site->line);
}
