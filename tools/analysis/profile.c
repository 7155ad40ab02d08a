#include "tools/analysis/profile.h"

#include "collector/timeline/culprit.h"
#include "collector/timeline/text.h"
#include "tools/terminal.h"

const struct scope WHOLE_RUN = {0, UINT32_MAX, 0, UINT64_MAX};

struct scope scope_in_steps(uint32_t first_step, uint32_t end_step)
{
    return (struct scope){first_step, end_step, 0, UINT64_MAX};
}

struct scope scope_in_time(const struct process *process, uint32_t first_step, uint32_t end_step)
{
    struct scope scope = WHOLE_RUN;
    if (process->steps.count)
        scope.from_ns = first_step < process->steps.count ? process->steps.items[first_step].start_ns
                                                          : process->steps.items[process->steps.count - 1].end_ns;
    if (end_step && end_step <= process->steps.count)
        scope.to_ns = process->steps.items[end_step - 1].end_ns;
    return scope;
}

bool window_is_in(const struct window *window, struct scope scope)
{
    if (window->precedes_steps && scope.end_step != UINT32_MAX)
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
        return scope_in_steps(selection->first_step, selection->end_step);
    return scope_in_time((member->rank ? member->rank : job->ranks.items)->process, selection->first_step,
                         selection->end_step);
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

void totals_add(struct total *by_symbol, const struct process *process, struct scope scope)
{
    const window_list *windows = process_windows(process);
    ARRAY_EACH (window, windows) {
        for (size_t i = 0, count = window_is_in(window, scope) ? window->total_count : 0; i < count; i++) {
            const struct total *part = &window->totals[i];
            struct total *sum = &by_symbol[part->symbol->function->index];
            sum->symbol = part->symbol->function;
            sum->calls += part->calls;
            sum->self_ns += part->self_ns;
            sum->gpu_ns += part->gpu_ns;
            sum->total_ns += part->total_ns;
        }
    }
}

/* What a node inherits from the nodes above it. */
struct heritage {
    const struct symbol *function; /* the site's, or NULL */
    uint32_t line;
    bool is_function; /* this node is that function's frame, so its children's lines are lines of the site */
    bool is_on_lead_thread, is_fetching;
    int32_t module; /* the innermost node that calls one, or -1 */
};

static bool is_frame_of(const struct symbol *symbol, const char *file, const char *function)
{
    return strcmp(unqualified(symbol->text), function) == 0 && text_ends_with(symbol->file, file);
}

static struct heritage *trace_heritage(const struct window *window)
{
    struct heritage *heritage = allocate(window->node_count, sizeof *heritage);
    for (size_t i = 0; i < window->node_count; i++) {
        const struct call_node *node = &window->nodes[i];
        const struct symbol *symbol = node->symbol;
        struct heritage own = {.module = -1};
        if (node->parent >= 0)
            own = heritage[node->parent];
        else
            own.is_on_lead_thread = symbol->kind == PB__NAME_KIND__NAME_THREAD && node->line == window->lead_thread;
        own.line = own.is_function ? node->line : own.line;
        own.is_function = false;
        own.module = symbol->module[0] ? (int32_t)i : own.module;
        if (symbol->kind == PB__NAME_KIND__NAME_PYTHON) {
            /* A forked worker still has its parent's frames under it, and they have nothing to do with its work. */
            if (is_frame_of(symbol, "/_utils/worker.py", "_worker_loop"))
                own.function = NULL;
            own.is_fetching |= is_frame_of(symbol, "/_utils/fetch.py", "fetch");
            if (!own.function || symbol->origin >= own.function->origin) {
                own.is_function = true;
                if (!own.function || !is_comprehension(symbol->text) || strcmp(own.function->file, symbol->file) != 0) {
                    own.function = symbol->function;
                    own.line = 0;
                }
            }
        }
        heritage[i] = own;
    }
    return heritage;
}

bool is_gpu_operation(const struct symbol *symbol)
{
    return symbol->kind == PB__NAME_KIND__NAME_KERNEL || symbol->kind == PB__NAME_KIND__NAME_MEMCPY ||
           symbol->kind == PB__NAME_KIND__NAME_MEMSET;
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
    sum->asleep_ns += part->asleep_ns;
    sum->running_ns += part->running_ns;
    sum->own_sampled_ns += part->own_sampled_ns;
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

/* A function's own time has a line only where a sample fell. The rest goes to the line that had most samples. */
static void place_unsampled_time(struct sites *sites)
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
    return node->symbol->kind == PB__NAME_KIND__NAME_ASLEEP || node->symbol->kind == PB__NAME_KIND__NAME_RUNNING;
}

static const struct symbol *frame_of_node(const struct window *window, const struct call_node *node)
{
    return is_sample(node) && node->parent >= 0 ? window->nodes[node->parent].symbol : node->symbol;
}

static struct site site_of_node(const struct window *window, size_t index, const struct heritage *heritage)
{
    const struct call_node *node = &window->nodes[index];
    struct site site = {
        .function = heritage[index].function, .line = heritage[index].line, .gpu_idle_ns = node->gpu_idle_ns};
    Pb__NameKind kind = node->symbol->kind;
    if (is_gpu_operation(node->symbol)) {
        site.gpu_ns = node->self_ns;
        return site;
    }
    if (node->phase >= PHASE_COUNT && node->phase != PHASE_COMPILE)
        return (struct site){0};
    site.ns[node->phase == PHASE_COMPILE ? SITE_COMPILE : node->phase] = node->self_ns;
    if (is_sample(node) && site_work_ns(&site)) {
        *(kind == PB__NAME_KIND__NAME_ASLEEP ? &site.asleep_ns : &site.running_ns) = node->self_ns;
        site.own_sampled_ns = node->parent >= 0 && heritage[node->parent].is_function ? node->self_ns : 0;
    }
    site.allocation_ns = frame_of_node(window, node)->kind == PB__NAME_KIND__NAME_CUDA_ALLOC ? node->self_ns : 0;
    site.syncs = kind == PB__NAME_KIND__NAME_CUDA_SYNC && node->phase == PHASE_GPU_WAIT ? node->calls : 0;
    return site;
}

/* Of the nodes from `host_count` on, only what concerns the GPU is taken. */
static void add_nodes(struct sites *sites, const struct process *process, const struct window *window,
                      size_t host_count)
{
    bool is_worker = process->info->status->has_worker_id;
    struct heritage *heritage = trace_heritage(window);
    for (size_t i = 0; i < window->node_count; i++) {
        struct site site = site_of_node(window, i, heritage);
        if (i >= host_count)
            site = (struct site){.function = site.gpu_ns || site.gpu_idle_ns ? site.function : NULL,
                                 .line = site.line,
                                 .gpu_ns = site.gpu_ns,
                                 .gpu_idle_ns = site.gpu_idle_ns};
        if (!site.function || !heritage[i].is_on_lead_thread || (is_worker && !heritage[i].is_fetching))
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
}

/* What followed the last step, such as saving the model, a hang or the exit, belongs to no step. */
static size_t nodes_in_steps(const struct process *process, const struct window *window)
{
    bool has_tail = window->end_step >= process->steps.count && process->steps.count;
    return minus_or_zero(window->node_count, has_tail ? window->nodes_after_steps : 0);
}

void sites_add(struct sites *sites, const struct process *process, struct scope scope)
{
    const window_list *windows = process_windows(process);
    ARRAY_EACH (window, windows) {
        /* GPU work is added to the window in which its record arrives, which may be after the last step. */
        if (window_is_in(window, scope))
            add_nodes(sites, process, window,
                      scope.end_step == UINT32_MAX ? window->node_count : nodes_in_steps(process, window));
        else if (process->gpu.count && scope.end_step >= process->steps.count &&
                 window->first_step >= process->steps.count)
            add_nodes(sites, process, window, 0);
    }
    place_unsampled_time(sites);
}

struct sites sites_of_window(const struct process *process, const struct window *window)
{
    struct sites sites = {0};
    add_nodes(&sites, process, window, nodes_in_steps(process, window));
    place_unsampled_time(&sites);
    return sites;
}

frame_works frame_works_of_window(const struct process *process, const struct window *window)
{
    frame_works list = {0};
    struct heritage *heritage = trace_heritage(window);
    for (size_t i = 0, count = nodes_in_steps(process, window); i < count; i++) {
        const struct call_node *node = &window->nodes[i];
        struct site site = site_of_node(window, i, heritage);
        if (site.function && heritage[i].is_on_lead_thread && !is_gpu_operation(node->symbol))
            *ARRAY_PUSH(&list) = (struct frame_work){frame_of_node(window, node), is_sample(node) ? 0 : node->calls,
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

static void add_gpu_shares(const struct window *window, struct gpu_share *by_symbol)
{
    static uint64_t operations;
    struct heritage *heritage = trace_heritage(window);
    for (size_t i = 0; i < window->node_count; i++) {
        const struct call_node *node = &window->nodes[i];
        struct gpu_share *share = &by_symbol[node->symbol->index];
        share->calls += node->calls;
        if (!is_gpu_operation(node->symbol))
            continue;
        operations++;
        share->self_ns = share->total_ns += node->self_ns;
        if (heritage[i].function && node->self_ns > share->launched_at.gpu_ns)
            share->launched_at = (struct site){.function = heritage[i].function,
                                               .line = heritage[i].line ? heritage[i].line : heritage[i].function->line,
                                               .gpu_ns = node->self_ns};

        for (int32_t module = heritage[i].module; module >= 0;) {
            const struct symbol *symbol = window->nodes[module].symbol;
            by_symbol[symbol->index].self_ns += module == heritage[i].module ? node->self_ns : 0;
            /* Once for a class, however often it encloses itself. */
            by_symbol[symbol->index].total_ns +=
                by_symbol[symbol->index].last_counted != operations ? node->self_ns : 0;
            by_symbol[symbol->index].last_counted = operations;
            module = window->nodes[module].parent < 0 ? -1 : heritage[window->nodes[module].parent].module;
        }
    }
    free(heritage);
}

void gpu_shares_add(struct gpu_share *by_symbol, const struct process *process, struct scope scope)
{
    const window_list *windows = process->gpu.count ? process_windows(process) : &(window_list){0};
    ARRAY_EACH (window, windows)
        if (window_is_in(window, scope))
            add_gpu_shares(window, by_symbol);
}

static int compare_shares(const void *first, const void *second)
{
    const struct gpu_share *a = first, *b = second;
    return a->self_ns != b->self_ns ? COMPARE(b->self_ns, a->self_ns) : COMPARE(b->total_ns, a->total_ns);
}

void gpu_shares_list(const struct run *run, const struct gpu_share *by_symbol, gpu_shares *kernels, gpu_shares *modules)
{
    ARRAY_EACH (symbol, &run->symbols) {
        struct gpu_share share = by_symbol[(*symbol)->index];
        share.name = (*symbol)->module[0] ? (*symbol)->module : (*symbol)->text;
        share.kind = (*symbol)->kind;
        if (is_gpu_operation(*symbol) && share.calls)
            *ARRAY_PUSH(kernels) = share;
        else if (share.total_ns)
            *ARRAY_PUSH(modules) = share;
    }
    ARRAY_SORT(kernels, compare_shares);
    ARRAY_SORT(modules, compare_shares);
}
