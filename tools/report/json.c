/* The report as JSON. Scripts depend on these keys: add freely, and never rename one. */
#include <math.h>

#include "collector/format/name_kinds.h"
#include "collector/support/text.h"
#include "proto/os/count_of.h"
#include "tools/report/environment.h"
#include "tools/report/gpu_health.h"
#include "tools/report/layers.h"
#include "tools/report/memory.h"
#include "tools/report/operators.h"
#include "tools/report/report.h"
#include "tools/report/throughput.h"
#include "tools/text/json.h"
#include "tools/text/terminal.h"

enum {
    USUAL_ROWS = 50
};

static const enum activity IN_OTHER[] = {ACTIVITY_GENERATION, ACTIVITY_CHECKPOINT, ACTIVITY_LOGGING, ACTIVITY_COMPILE,
                                         ACTIVITY_OTHER};

static void write_by_phase(yajl_gen json, const char *key, const uint64_t *ns, double divisor)
{
    json_object(json, key);
    for (int phase = 0; phase < PHASE_COUNT; phase++)
        json_ms(json, PHASE_NAMES[phase], (double)ns[phase] / divisor);
    json_end_object(json);
}

static void write_frames(yajl_gen json, const char *key, Pb__StackFrame *const *frames, size_t count)
{
    json_array(json, key);
    for (size_t i = 0; i < count; i++) {
        if (!frames[i]->name)
            continue;
        json_object(json, NULL);
        json_text(json, "function", phrase_keep(text_from_field(frames[i]->name->text)));
        json_text(json, "file", phrase_keep(text_from_field(frames[i]->name->file)));
        json_integer(json, "line", frames[i]->line);
        json_end_object(json);
    }
    json_end_array(json);
}

static void write_memory_change(yajl_gen json, int64_t step, uint64_t bytes)
{
    if (!bytes)
        return;
    json_object(json, NULL);
    json_integer(json, "step", step);
    json_integer(json, "bytes", (int64_t)bytes);
    json_end_object(json);
}

static void write_device_memory(yajl_gen json, const struct process *process)
{
    json_array(json, "memory");
    write_memory_change(json, -1, process->step_digest.gpu_outside_steps.device_bytes);
    GPU_STEPS_EACH (step, process, ALL_STEPS)
        write_memory_change(json, process_bucket_steps(process, &step->bucket).end - 1, step->figures.device_bytes);
    json_end_array(json);
}

static void write_gpu_times(yajl_gen json, const struct gpu_figures *gpu)
{
    json_ms(json, "span_ms", gpu_span_ns(gpu));
    json_ms(json, "compute_ms", (double)gpu->compute_ns);
    json_ms(json, "exposed_comm_ms", (double)gpu->exposed_comm_ns);
    json_ms(json, "exposed_copy_ms", (double)gpu->exposed_copy_ns);
    json_ms(json, "idle_ms", (double)gpu->idle_ns);
}

/* Where allocations were missed, only the sum of the others is known. */
static void write_peak_memory(yajl_gen json, const struct process *process, uint64_t bytes)
{
    if (process->info->missed_allocations)
        json_text(json, "peak_memory_bytes", NULL);
    json_integer(json, process->info->missed_allocations ? "peak_traced_memory_bytes" : "peak_memory_bytes",
                 (int64_t)bytes);
}

static void write_devices(yajl_gen json, const struct process *process, const device_list *devices)
{
    json_array(json, "devices");
    ARRAY_EACH (device, devices) {
        json_object(json, NULL);
        json_integer(json, "device", device->device);
        json_integer(json, "kernels", (int64_t)device->figures.kernels);
        write_gpu_times(json, &device->figures);
        write_peak_memory(json, process, device->figures.device_bytes);
        json_end_object(json);
    }
    json_end_array(json);
}

static void write_gpu_gaps(yajl_gen json, const struct process *process)
{
    json_array(json, "gaps");
    for (size_t i = 0; i < process->info->n_gpu_gaps; i++) {
        struct step_range steps = process_gpu_gap(process, process->info->gpu_gaps[i]);
        if (!step_count(steps))
            continue;
        json_object(json, NULL);
        json_integer(json, "first_step", steps.first);
        json_integer(json, "end_step", steps.end);
        json_end_object(json);
    }
    json_end_array(json);
}

static void write_gpu(yajl_gen json, const struct rank *rank, const struct rank_figures *figures,
                      const device_list *devices)
{
    const struct process *process = rank->process;
    const struct gpu_figures *gpu = &figures->gpu;
    json_object(json, "gpu");
    json_text(json, "status", gpu_status(process));
    json_integer(json, "kernels", (int64_t)gpu->kernels);
    json_integer(json, "operations", (int64_t)gpu->operations);
    json_integer(json, "unattributed", (int64_t)gpu->unattributed);
    json_integer(json, "launches", (int64_t)process->info->launches);
    json_integer(json, "steps", figures->gpu_in_steps.operations ? figures->gpu_steps : 0);
    write_gpu_times(json, gpu);
    json_ms(json, "peer_wait_ms", (double)gpu->peer_wait_ns);
    write_by_phase(json, "phases_ms", figures->gpu_in_steps.launched_ns, fmax(figures->gpu_steps, 1));
    write_by_phase(json, "idle_during_ms", gpu->idle_during_ns, 1);
    write_peak_memory(json, process, gpu->device_bytes);
    write_device_memory(json, process);
    write_devices(json, process, devices);
    write_gpu_gaps(json, process);
    write_json_gpu_health(json, rank);
    json_array(json, "unfinished");
    for (size_t i = 0; i < process_unfinished_count(process); i++) {
        const Pb__UnfinishedLaunch *launch = process->info->unfinished[i];
        json_object(json, NULL);
        json_text(json, "kernel", launch->kernel);
        json_integer(json, "stream", launch->stream);
        write_frames(json, "frames", launch->frames, launch->n_frames);
        json_end_object(json);
    }
    json_end_array(json);
    json_end_object(json);
}

static void write_rank(yajl_gen json, const struct report *report, const struct rank *rank)
{
    const struct job *job = report->job;
    const struct rank_figures *figures = &report->figures[rank - job->ranks.items];
    const struct process *process = rank->process;
    const struct host *host = &job->hosts[process->part->host];
    json_object(json, NULL);
    json_integer(json, "rank", rank->number);
    json_text(json, "host", process_host(process));
    json_integer(json, "pid", process->info->pid);
    json_integer(json, "workers", (int64_t)rank->workers.count);
    json_integer(json, "steps", job->selection.has_steps ? figures->steps : process_steps_done(process));
    json_integer(json, "warmup_steps", rank->warmup_steps);
    json_object(json, "step_ms");
    json_ms(json, "mean", figures->mean_ns);
    json_ms(json, "p50", figures->p50_ns);
    json_ms(json, "p99", figures->p99_ns);
    json_end_object(json);
    json_object(json, "phases_ms");
    for (int phase = 0; phase < PHASE_COUNT; phase++)
        json_ms(json, PHASE_NAMES[phase], figures->phases_ns[phase]);
    json_end_object(json);
    json_object(json, "other_ms");
    for (size_t i = 0; i < COUNT_OF(IN_OTHER); i++)
        json_ms(json, ACTIVITY_NAMES[IN_OTHER[i]], figures->other_ns[IN_OTHER[i]]);
    json_end_object(json);
    json_object(json, "counters");
    for (size_t id = 0; id < COUNTER_COUNT; id++)
        json_number(json, counter_of(id)->key, figures->counters[id]);
    json_end_object(json);
    json_ms(json, "collective_wait_ms", figures->wait_ns);
    json_ms(json, "collective_transfer_ms", figures->transfer_ns);
    json_ms(json, "startup_ms", (double)figures->startup_ns);
    json_ms(json, "import_ms", (double)figures->import_ns);
    json_ms(json, "compile_ms", (double)figures->compile_ns);
    write_gpu(json, rank, figures, &report->devices[rank - job->ranks.items]);
    json_number(json, "clock_error_us", host->is_aligned ? host->error_ns / 1e3 : NAN);
    json_end_object(json);
}

static void write_member(yajl_gen json, const struct member *member)
{
    static const char *const endings[] = {"none", "exit", "signal", "unknown", "exec", "detach"};
    const struct process *process = member->process;
    const Pb__Process *info = process->info;
    json_object(json, NULL);
    json_text(json, "role", ROLE_NAMES[member->role]);
    if (member->rank)
        json_integer(json, "rank", member->rank->number);
    json_text(json, "host", process_host(process));
    json_integer(json, "pid", info->pid);
    json_text(json, "script", phrase_keep(text_from_field(info->script)));
    json_text(json, "python", info->python);
    if (info->status->is_without_gil)
        json_bool(json, "without_gil", true);
    json_integer(json, "events", (int64_t)process->events);
    json_integer(json, "peak_memory_bytes", (int64_t)info->peak_resident_bytes);
    const char *other_ending = info->ending == PB__ENDING__ENDING_NEXT_TRAINING ? "next_training" : "unknown";
    json_text(json, "ending",
              (unsigned)info->ending <= PB__ENDING__ENDING_DETACH ? endings[info->ending] : other_ending);
    if (info->ending == PB__ENDING__ENDING_EXIT || info->ending == PB__ENDING__ENDING_SIGNAL)
        json_integer(json, info->ending == PB__ENDING__ENDING_EXIT ? "exit_code" : "signal", info->code);
    json_array(json, "threads");
    for (size_t i = 0; info->position && i < info->position->n_stacks; i++) {
        const Pb__ThreadStack *stack = info->position->stacks[i];
        json_object(json, NULL);
        json_integer(json, "tid", stack->tid);
        json_text(json, "name", phrase_keep(text_from_field(stack->thread_name)));
        write_frames(json, "frames", stack->frames, stack->n_frames);
        json_end_object(json);
    }
    json_end_array(json);
    json_end_object(json);
}

void report_write_json_finding_keys(yajl_gen json, const struct finding *finding)
{
    const char *text = finding->lines.items[0];
    for (size_t i = 1; i < finding->lines.count; i++)
        text = phrase("%s %s", text, finding->lines.items[i]);
    json_text(json, "kind", finding_kind_name(finding->kind));
    if (finding->repeats)
        json_text(json, "repeats", finding_kind_name(finding->repeats));
    json_text(json, "text", text);
    if (finding->rank)
        json_integer(json, "rank", finding->rank->number);
    if (finding->since_step >= 0)
        json_integer(json, "since_step", finding->since_step);
    if (shape_name(finding->shape))
        json_text(json, "shape", shape_name(finding->shape));
    if (finding->until_step)
        json_integer(json, "until_step", finding->until_step);
    if (finding->period_steps)
        json_integer(json, "period_steps", finding->period_steps);
    if (finding->function) {
        json_text(json, "function", finding->function);
        json_text(json, "file", finding->file);
        json_integer(json, "line", finding->line);
    }
    if (finding->library) {
        json_object(json, "library");
        json_text(json, "function", finding->library->text);
        json_text(json, "file", finding->library->file);
        json_integer(json, "line", finding->library->line);
        json_end_object(json);
    }
    if (finding->cost_ns > 0)
        json_ms(json, "cost_ms", finding->cost_ns);
    if (finding->share > 0)
        json_number(json, "share", finding->share);
    if (finding->advice)
        json_text(json, "advice", finding->advice);
    finding_write_keys(json, finding);
    finding_write_evidence(json, "evidence", finding);
}

static void write_finding(yajl_gen json, const struct finding *finding)
{
    json_object(json, NULL);
    report_write_json_finding_keys(json, finding);
    json_end_object(json);
}

static void write_total(yajl_gen json, const struct total *total)
{
    json_integer(json, "calls", (int64_t)total->calls);
    json_ms(json, "total_ms", (double)total->total_ns);
    json_ms(json, "self_ms", (double)total->self_ns);
}

static void write_functions(yajl_gen json, const struct report *report)
{
    json_array(json, "functions");
    for (size_t i = 0; i < report_rows(report, report->functions.count, USUAL_ROWS); i++) {
        const struct function_row *row = &report->functions.items[i];
        json_object(json, NULL);
        json_text(json, "name", row->total.symbol->text);
        json_text(json, "file", row->total.symbol->file);
        json_integer(json, "line", row->total.symbol->line);
        write_total(json, &row->total);
        json_bool(json, "calls_are_lower_bound", row->total.symbol->is_shed);
        json_ms(json, "active_ms", (double)row->active_ns);
        json_end_object(json);
    }
    json_end_array(json);
}

static void write_ranges(yajl_gen json, const struct report *report)
{
    json_array(json, "ranges");
    for (size_t i = 0; i < report_rows(report, report->ranges.count, 20 * USUAL_ROWS); i++) {
        const struct total *total = &report->ranges.items[i];
        json_object(json, NULL);
        json_text(json, "name", total->symbol->text);
        write_total(json, total);
        json_ms(json, "gpu_ms", (double)total->gpu_ns);
        json_end_object(json);
    }
    json_end_array(json);
}

static void write_site(yajl_gen json, const struct site *site)
{
    if (site->function) {
        json_text(json, "function", site_function_name(site));
        json_text(json, "file", site->function->file);
        json_integer(json, "line", site->line);
    }
}

static void write_lines(yajl_gen json, const struct report *report, const char *key, const struct sites *sites)
{
    double steps = fmax(sites->steps, 1), gpu_steps = fmax(sites->gpu_steps, 1);
    json_array(json, key);
    for (size_t i = 0; i < report_rows(report, sites->list.count, USUAL_ROWS); i++) {
        const struct site *site = &sites->list.items[i];
        json_object(json, NULL);
        write_site(json, site);
        json_ms(json, "work_ms", (double)site_work_ns(site) / steps);
        json_ms(json, "asleep_ms", (double)site->asleep_ns / steps);
        json_ms(json, "collectives_ms", (double)site->ns[PHASE_COLLECTIVES] / steps);
        json_ms(json, "gpu_wait_ms", (double)site->ns[PHASE_GPU_WAIT] / steps);
        json_ms(json, "gpu_allocation_ms", (double)site->allocation_ns / steps);
        json_ms(json, "gpu_ms", (double)site->gpu_ns / gpu_steps);
        json_ms(json, "gpu_idle_ms", (double)site->gpu_idle_ns / gpu_steps);
        json_end_object(json);
    }
    json_end_array(json);
}

static void write_lines_cover(yajl_gen json, const struct report *report)
{
    if (!step_count(report->lines.covered))
        return;
    json_object(json, "lines_cover");
    if (report->lines_rank)
        json_integer(json, "rank", report->lines_rank->number);
    json_integer(json, "first_step", report->lines.covered.first);
    json_integer(json, "end_step", report->lines.covered.end);
    json_ms(json, "step_ms", report->lines_step_ns);
    json_end_object(json);
}

static void write_gpu_shares(yajl_gen json, const struct report *report, const char *key, const gpu_shares *shares)
{
    json_array(json, key);
    for (size_t i = 0; i < report_rows(report, shares->count, USUAL_ROWS); i++) {
        const struct gpu_share *share = &shares->items[i];
        json_object(json, NULL);
        json_text(json, "name", share->name);
        json_integer(json, "calls", (int64_t)share->all.calls);
        json_ms(json, "gpu_ms", (double)share->all.total_ns);
        if (report->gpu_steps) {
            json_object(json, "per_step");
            json_number(json, "calls", (double)share->in_steps.calls / report->gpu_steps);
            json_ms(json, "gpu_ms", (double)share->in_steps.total_ns / report->gpu_steps);
            if (shares == &report->modules)
                json_ms(json, "self_gpu_ms", (double)share->in_steps.self_ns / report->gpu_steps);
            json_end_object(json);
        }
        if (shares == &report->modules) {
            json_ms(json, "self_gpu_ms", (double)share->all.self_ns);
        } else {
            json_bool(json, "communication", share->communicates);
            json_text(json, "kind", name_kind_of(share->kind)->key);
        }
        write_site(json, &share->launched_at);
        json_end_object(json);
    }
    json_end_array(json);
}

static void write_collectives(yajl_gen json, const struct report *report)
{
    json_array(json, "collectives");
    for (size_t i = 0; i < report_rows(report, report->collectives.count, USUAL_ROWS); i++) {
        const struct collective_figures *row = &report->collectives.items[i];
        json_object(json, NULL);
        json_text(json, "operation", row->operation);
        json_text(json, "module", row->module[0] ? row->module : NULL);
        json_bool(json, "on_gpu", row->on_gpu);
        json_integer(json, "calls", (int64_t)row->calls);
        json_integer(json, "bytes", (int64_t)row->bytes);
        json_ms(json, "wait_ms", (double)row->wait_ns);
        json_ms(json, "transfer_ms", (double)row->transfer_ns);
        json_end_object(json);
    }
    json_end_array(json);
}

static void write_stages(yajl_gen json, const struct report *report)
{
    json_array(json, "stages");
    ARRAY_EACH (stage, &report->stages) {
        json_object(json, NULL);
        json_text(json, "name", (*stage)->name);
        json_integer(json, "batches", (int64_t)(*stage)->batches);
        json_integer(json, "evaluation_batches", (int64_t)(*stage)->evaluation_batches);
        json_ms(json, "total_ms", (double)(*stage)->total_ns);
        json_end_object(json);
    }
    json_end_array(json);
}

static void write_attempts(yajl_gen json, const struct job *job)
{
    json_integer(json, "attempt", (int64_t)job->attempt + 1);
    json_array(json, "attempts");
    ARRAY_EACH (attempt, &job->attempts) {
        json_object(json, NULL);
        json_text(json, "state", JOB_STATE_NAMES[attempt->state]);
        json_integer(json, "steps", attempt->steps);
        json_number(json, "start_time", (double)attempt->start_ns / 1e9);
        json_integer(json, "training", attempt->training);
        json_text(json, "script", attempt->script);
        if (attempt->cause)
            json_text(json, "cause", attempt->cause);
        json_end_object(json);
    }
    json_end_array(json);
}

static void write_losses(yajl_gen json, const struct losses *losses)
{
    json_integer(json, "events", (int64_t)losses->events);
    json_integer(json, "lost", (int64_t)losses->lost);
    json_object(json, "losses");
    for (int kind = 0; kind < LOSS_KIND_COUNT; kind++)
        if (losses->by_kind[kind])
            json_integer(json, LOSS_KEYS[kind], (int64_t)losses->by_kind[kind]);
    json_end_object(json);
    json_integer(json, "damaged_frames", losses->damaged_frames);
    json_array(json, "not_seen");
    ARRAY_EACH (line, &losses->not_seen)
        json_text(json, NULL, *line);
    json_end_array(json);
}

static void write_own_cost(yajl_gen json, const struct own_cost *cost)
{
    json_object(json, "profiler");
    json_number(json, "cpu_percent", cost->rank_ns > 0 ? 100 * own_cpu_ns(cost) / cost->rank_ns : NAN);
    json_number(json, "step_share", own_step_share(cost));
    json_ms(json, "estimated_ms_per_step", cost->stepping_ranks ? cost->in_step_ns / cost->stepping_ranks : NAN);
    json_ms(json, "estimated_hooks_cpu_ms", cost->hooks_ns);
    json_ms(json, "sender_cpu_ms", cost->sender_ns);
    json_ms(json, "collector_cpu_ms", cost->collector_ns);
    json_integer(json, "process_peak_memory_bytes", (int64_t)cost->process_bytes);
    json_integer(json, "collector_peak_memory_bytes", (int64_t)cost->collector_bytes);
    json_integer(json, "disk_bytes", (int64_t)cost->disk_bytes);
    json_end_object(json);
}

static void write_account(yajl_gen json, const struct time_account *account)
{
    json_object(json, "account");
    json_ms(json, "wall_ms", account_total_ns(account));
    json_number(json, "goodput", account_goodput(account));
    json_object(json, "ms");
    for (int activity = 0; activity < ACTIVITY_COUNT; activity++)
        json_ms(json, ACTIVITY_NAMES[activity], account->ns[activity]);
    json_end_object(json);
    json_end_object(json);
}

void report_write_json_heading(yajl_gen json, const struct report *report)
{
    const struct job *job = report->job;
    json_integer(json, "schema", JSON_SCHEMA_VERSION);
    json_text(json, "run", job->run->path);
    json_text(json, "script", job->script);
    json_text(json, "state", JOB_STATE_NAMES[job->state]);
    json_bool(json, "attached", job->was_attached);
    write_losses(json, &report->losses);
    json_bool(json, "may_lack_steps", report->losses.may_lack_steps);
    json_array(json, "notes");
    ARRAY_EACH (note, &report->notes)
        json_text(json, NULL, *note);
    json_end_array(json);
    write_attempts(json, job);
    write_environment_json(json, job);
    write_account(json, &report->account);
    write_json_throughput(json, report);
}

void report_write_json_lists(yajl_gen json, const struct report *report)
{
    write_stages(json, report);
    write_lines_cover(json, report);
    write_lines(json, report, "lines", &report->lines);
    write_lines(json, report, "library_places", &report->library_places);
    write_functions(json, report);
    write_ranges(json, report);
    write_operators_json(json, report, USUAL_ROWS);
    write_layers_json(json, report);
    write_gpu_shares(json, report, "kernels", &report->kernels);
    write_gpu_shares(json, report, "modules", &report->modules);
    write_collectives(json, report);
    report_write_json_memory(json, report);
}

void report_write_json(const struct report *report, FILE *out)
{
    const struct job *job = report->job;
    yajl_gen json = json_begin(out);
    json_object(json, NULL);
    report_write_json_heading(json, report);

    json_text(json, "verdict", report_headline(report));
    json_array(json, "findings");
    ARRAY_EACH (finding, &report->findings)
        write_finding(json, finding);
    json_end_array(json);
    json_array(json, "ranks");
    ARRAY_EACH (rank, &job->ranks)
        if (rank->is_selected)
            write_rank(json, report, rank);
    json_end_array(json);
    json_array(json, "processes");
    ARRAY_EACH (member, &job->members)
        if (member->is_selected)
            write_member(json, member);
    json_end_array(json);

    report_write_json_lists(json, report);
    write_own_cost(json, &report->own_cost);
    json_end_object(json);
    json_end(json);
}
