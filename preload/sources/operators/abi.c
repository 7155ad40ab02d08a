#include "preload/sources/operators/abi.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "preload/guest/fork_guard.h"

struct torch_api torch;
struct torch_layout torch_layout;

static const char *find_symbols(void *library)
{
#define FIND(result, name, parameters, symbol)                                                                         \
    if (!(*(void **)&torch.name = dlsym(library, symbol)))                                                             \
        return symbol;
    TORCH_FUNCTIONS(FIND)
#undef FIND
    *(void **)&torch.record_begin_by_text = dlsym(library, "_ZN2at14RecordFunction6beforeEPKcl");
    *(void **)&torch.record_begin_by_variant =
        dlsym(library, "_ZN2at14RecordFunction6beforeESt7variantIJSt17basic_string_viewIcSt11char_traitsIcEE"
                       "St17reference_wrapperIKN3c1014FunctionSchemaEEEEl");
    torch.undefined_tensor = dlsym(library, "_ZN3c1019UndefinedTensorImpl10_singletonE");
    /* An object points past its class's offset and type information. */
    void *const *nested = dlsym(library, "_ZTVN2at6native16NestedTensorImplE");
    torch.nested_tensor_class = nested ? nested + 2 : NULL;
    return !torch.record_begin_by_text && !torch.record_begin_by_variant ? "RecordFunction::before"
           : !torch.undefined_tensor                                     ? "UndefinedTensorImpl"
                                                                         : NULL;
}

const char *torch_api_load(void)
{
    static const char LIBRARY[] = "libtorch_cpu.so";
    fork_guard_hold();
    /* The handle is kept, and so is the library. */
    void *library = dlopen(LIBRARY, RTLD_NOLOAD | RTLD_LAZY);
    const char *missing = library ? find_symbols(library) : LIBRARY;
    fork_guard_release();
    return missing;
}

bool torch_will_call(struct callback_pair pair, int scope)
{
    union torch_object list;
    machine_call_for_object(&list, scope, torch.list_callbacks);
    bool is_listed = false;
    for (uint32_t i = 0; i < list.pair_count; i++)
        is_listed |= list.pairs[i].start == pair.start && list.pairs[i].end == pair.end;
    if ((uintptr_t)list.pairs - (uintptr_t)&list >= sizeof list)
        free(list.pairs);
    return is_listed;
}
