#include "tools/read/windows.h"

static bool window_is_whole(const Pb__Window *window)
{
    size_t names = window->n_names, nodes = window->n_node_name;
    bool is_whole = window->n_calls == names && window->n_total_ns == names && window->n_self_ns == names &&
                    window->n_gpu_ns == names && window->n_node_parent == nodes && window->n_node_line == nodes &&
                    window->n_node_phase == nodes && window->n_node_calls == nodes && window->n_node_self_ns == nodes &&
                    window->n_node_gpu_idle_ns == nodes;
    for (size_t i = 0; i < nodes && is_whole; i++)
        is_whole = window->node_name[i] < names + window->earlier_names && window->node_parent[i] <= i;
    return is_whole;
}

bool window_reading_add(struct window_reading *reading, const Pb__Window *stored, uint32_t offset, struct names *names)
{
    if (!window_is_whole(stored))
        return false;
    if (!stored->earlier_names)
        reading->totals.count = 0;
    /* If an earlier piece was in a damaged frame, the tree cannot be read. */
    bool has_all_names = reading->totals.count == stored->earlier_names;
    for (size_t i = 0; i < stored->n_names; i++) {
        const struct symbol *symbol = names_symbol(names, stored->names[i]);
        *ARRAY_PUSH(&reading->totals) =
            (struct total){symbol, stored->calls[i], stored->total_ns[i], stored->self_ns[i], stored->gpu_ns[i]};
    }
    if (stored->has_more)
        return true;

    ARRAY_TRIM(&reading->totals);
    struct window window = {
        .start_ns = stored->start_ns,
        .end_ns = stored->end_ns,
        .first_step = stored->first_step + offset,
        .end_step = stored->end_step + offset,
        .lead_thread = stored->lead_thread,
        .total_count = reading->totals.count,
        .node_count = has_all_names ? stored->n_node_name : 0,
        .nodes_after_steps = stored->nodes_after_steps,
        .operators = stored->operators.len ? array_copy(stored->operators.data, stored->operators.len, 1) : NULL,
        .operator_bytes = stored->operators.len,
        .totals = reading->totals.items,
        .nodes = allocate(stored->n_node_name, sizeof(struct call_node)),
    };
    memset(&reading->totals, 0, sizeof reading->totals);
    for (size_t i = 0; i < window.node_count; i++)
        window.nodes[i] = (struct call_node){
            .symbol = window.totals[stored->node_name[i]].symbol,
            .calls = stored->node_calls[i],
            .self_ns = stored->node_self_ns[i],
            .gpu_idle_ns = stored->node_gpu_idle_ns[i],
            .parent = stored->node_parent[i] ? (int32_t)(i - stored->node_parent[i]) : -1,
            .line = (uint16_t)stored->node_line[i],
            .phase = (uint8_t)stored->node_phase[i],
        };
    *ARRAY_PUSH(&reading->list) = window;
    return true;
}

void window_reading_detach(struct window_reading *reading)
{
    ARRAY_DETACH(&reading->totals);
    ARRAY_DETACH(&reading->list);
    ARRAY_EACH (window, &reading->list) {
        window->totals = array_copy(window->totals, window->total_count, sizeof *window->totals);
        window->nodes = array_copy(window->nodes, window->node_count, sizeof *window->nodes);
        window->operators = window->operators ? array_copy(window->operators, window->operator_bytes, 1) : NULL;
    }
}

void window_reading_free(struct window_reading *reading)
{
    windows_free(&reading->list);
    ARRAY_FREE(&reading->totals);
}

void windows_rename(const window_list *windows, const struct symbol *const *symbols)
{
    ARRAY_EACH (window, windows) {
        for (size_t i = 0; i < window->total_count; i++)
            window->totals[i].symbol = symbols[window->totals[i].symbol->index];
        for (size_t i = 0; i < window->node_count; i++)
            window->nodes[i].symbol = symbols[window->nodes[i].symbol->index];
    }
}

void window_free(struct window *window)
{
    free(window->totals);
    free(window->nodes);
    free(window->operators);
}

void windows_free(window_list *windows)
{
    ARRAY_EACH (window, windows)
        window_free(window);
    ARRAY_FREE(windows);
}
