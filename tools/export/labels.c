/* What the formats call things. */
#include "collector/support/text.h"
#include "collector/timeline/layers.h"
#include "tools/export/export.h"

const char *const GAP_TITLES[] = {
    [GAP_DELETED] = "detail deleted",
    [GAP_DAMAGED] = "detail damaged or not stored",
    [GAP_DROPPED] = "records dropped",
};

const char *export_phase_name(uint8_t phase)
{
    return phase == PHASE_IMPORT       ? "import"
           : phase == PHASE_COMPILE    ? "compile"
           : phase == PHASE_EVALUATION ? "evaluation"
                                       : PHASE_NAMES[phase];
}

const char *export_domain_name(int64_t domain)
{
    return domain == DOMAIN_LABEL      ? "label"
           : domain == DOMAIN_ACTION   ? "action"
           : domain == DOMAIN_OPERATOR ? "operator"
                                       : "nvtx";
}

const char *export_operation_category(const struct gpu_operation *operation)
{
    const struct name_kind *kind = name_kind_of(operation->name->kind);
    /* One whose name was lost. */
    return (kind->is_gpu_operation ? kind : name_kind_of(PB__NAME_KIND__NAME_KERNEL))->category;
}

uint64_t export_operation_bytes(const struct gpu_operation *operation)
{
    return operation->bytes + (operation->collective ? operation->collective->bytes : 0);
}

char *export_argument_key(const struct argument *argument)
{
    return text_format("arg_%s", argument->name);
}

const char *export_frame_title(const struct name *name)
{
    static char *title;
    if (!name->module[0])
        return name->text;
    free(title);
    return title = text_format("nn.Module: %s", name->module);
}

const char *export_site(const struct name *function, uint32_t line)
{
    static char *site;
    if (!function)
        return NULL;
    free(site);
    return site = text_format("%s (%s:%u)", function->text, basename(function->file), line ? line : function->line);
}

const char *export_launch_site(const struct gpu_operation *operation)
{
    return export_site(operation->function, operation->line);
}

const char *export_layer_name(const struct layer *layer, const struct name *module)
{
    if (layer)
        return layer->path[0] ? layer->path : layer->class_name;
    return module && module->module[0] ? module->module : NULL;
}

const char *export_native_stack(const struct thread_view *thread)
{
    static ARRAY(char) text;
    text.count = 0;
    for (size_t i = 0; i < thread->native_frame_count; i++) {
        size_t used = text.count, length = strlen(thread->native_frames[i]->text);
        ARRAY_EXTEND(&text, used + length + 1);
        memcpy(text.items + used, thread->native_frames[i]->text, length);
        text.items[used + length] = i + 1 < thread->native_frame_count ? '\n' : '\0';
    }
    return text.count ? text.items : NULL;
}

char *export_thread_name(const struct exported_process *process, const struct thread_view *thread)
{
    char *title = timeline_thread_title(process->timeline, thread);
    if (title[0] && thread->tid != process->member->process->info->pid)
        return title;
    free(title);
    return text_format(thread->tid == process->member->process->info->pid ? "MainThread" : "thread");
}
