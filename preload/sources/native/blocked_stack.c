/* The native stack of another thread that is blocked in the kernel, from the two registers that /proc shows for it. The
 * thread may wake at any moment, so its memory is read with a system call that fails where a load would crash. */
#include <dlfcn.h>
#include <errno.h>
#include <inttypes.h>
#include <libunwind.h>
#include <link.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "preload/guest/fork_guard.h"
#include "preload/recorder/recorder.h"
#include "preload/sources/native/native.h"
#include "preload/sources/native/objects.h"

enum {
    MAX_FRAMES = 256,
    MAX_NEWER_CALLBACKS = 16,
    MAX_STACK_BYTES = 8 << 20,
    LONGEST_WAIT_S = 1,
    STATE_LINE_BYTES = 256
};

#define QUOTE(text) #text
#define SYMBOL_NAME(macro) QUOTE(macro)
#define RESOLVE(handle, function) ((__typeof__(&(function)))dlsym(handle, SYMBOL_NAME(function)))

struct registers {
    unw_word_t stack_pointer, instruction_pointer;
};

/* There is one request. A helper that is stuck behind the dynamic loader keeps it, and later ones are refused. */
static struct {
    _Atomic pid_t busy_in_process;
    sem_t done;
    pid_t tid;
    size_t count;
    struct native_frame frames[MAX_FRAMES]; /* innermost first */
} request;

static struct {
    unw_addr_space_t space;
    __typeof__(&unw_init_remote) init;
    __typeof__(&unw_step) step;
    __typeof__(&unw_get_reg) get_register;
} unwinder;

static int read_memory(unw_addr_space_t space, unw_word_t address, unw_word_t *value, int write, void *argument)
{
    (void)space;
    const struct registers *registers = argument;
    struct iovec to = {value, sizeof *value}, from = {(void *)address, sizeof *value};
    if (write || process_vm_readv(getpid(), &to, 1, &from, 1, 0) != sizeof *value)
        return -UNW_EINVAL;
    /* libunwind takes a return address's signature off only in its local space. */
    unw_word_t plain = machine_without_signature(*value);
    if (plain != *value && address - registers->stack_pointer < MAX_STACK_BYTES &&
        object_locate(plain, &(struct native_frame){0}))
        *value = plain;
    return 0;
}

static int read_register(unw_addr_space_t space, unw_regnum_t number, unw_word_t *value, int write, void *argument)
{
    (void)space;
    const struct registers *registers = argument;
    if (write || (number != UNW_REG_SP && number != MACHINE_UNWINDER_PC))
        return -UNW_EBADREG;
    *value = number == UNW_REG_SP ? registers->stack_pointer : registers->instruction_pointer;
    return 0;
}

static int no_generated_code(unw_addr_space_t space, unw_word_t *list, void *argument)
{
    (void)space, (void)list, (void)argument;
    return -UNW_ENOINFO;
}

/* The address space finds unwind tables as the local one does, but reads registers and memory through the above. */
static bool load_unwinder(void)
{
    if (unwinder.space)
        return true;
    void *library =
        object_open_unwinder("libunwind.so.8") ? object_open_unwinder("libunwind-" MACHINE_NAME ".so.8") : NULL;
    if (!library)
        return false;
    unw_addr_space_t *local_space = RESOLVE(library, unw_local_addr_space);
    __auto_type get_accessors = RESOLVE(library, unw_get_accessors);
    __auto_type create_space = RESOLVE(library, unw_create_addr_space);
    unwinder.init = RESOLVE(library, unw_init_remote);
    unwinder.step = RESOLVE(library, unw_step);
    unwinder.get_register = RESOLVE(library, unw_get_reg);
    if (!local_space || !get_accessors || !create_space || !unwinder.init || !unwinder.step || !unwinder.get_register)
        return false;

    /* A libunwind that is newer than our headers has the same soname, and more callbacks, which are optional. */
    struct {
        unw_accessors_t known;
        void *newer[MAX_NEWER_CALLBACKS];
    } accessors = {.known = *get_accessors(*local_space)};
    accessors.known.access_mem = read_memory;
    accessors.known.access_reg = read_register;
    accessors.known.get_dyn_info_list_addr = no_generated_code;
    unwinder.space = create_space(&accessors.known, 0);

    /* A libunwind that has this setting calls it unchecked, and gives it a default only in the local space. */
    void (*set_iterator)(unw_addr_space_t, __typeof__(&dl_iterate_phdr)) =
        dlsym(library, SYMBOL_NAME(UNW_OBJ(set_iterate_phdr_function)));
    if (unwinder.space && set_iterator)
        set_iterator(unwinder.space, dl_iterate_phdr);
    return unwinder.space != NULL;
}

/* The line is "running", or numbers of which the last two are the stack pointer and the instruction pointer. */
static bool read_state(pid_t tid, char line[STATE_LINE_BYTES], struct registers *registers)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/self/task/%d/syscall", tid);
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    bool has_line = fgets(line, STATE_LINE_BYTES, file) != NULL;
    fclose(file);

    *registers = (struct registers){0};
    for (const char *space = has_line ? strchr(line, ' ') : NULL; space; space = strchr(space + 1, ' '))
        *registers = (struct registers){registers->instruction_pointer, strtoull(space, NULL, 16)};
    return registers->stack_pointer && registers->instruction_pointer;
}

static size_t unwind(pid_t tid, struct native_frame frames[MAX_FRAMES])
{
    char before[STATE_LINE_BYTES], after[STATE_LINE_BYTES];
    struct registers registers;
    unw_cursor_t cursor;
    if (!read_state(tid, before, &registers) || !load_unwinder() || unwinder.init(&cursor, unwinder.space, &registers))
        return 0;

    size_t count = 0;
    unw_word_t address;
    for (int depth = 0; depth < MAX_FRAMES && unwinder.get_register(&cursor, UNW_REG_IP, &address) == 0; depth++) {
        if (object_locate(address - 1, &frames[count]) && !object_is_profiler(&frames[count]))
            count++;
        if (unwinder.step(&cursor) <= 0)
            break;
    }
    bool has_stayed = read_state(tid, after, &registers) && strcmp(before, after) == 0;
    return has_stayed ? count : 0;
}

static void *serve_request(void *unused)
{
    fork_guard_hold();
    request.count = unwind(request.tid, request.frames);
    fork_guard_release();
    sem_post(&request.done);
    return unused;
}

static bool claim_request(void)
{
    pid_t self = getpid();
    if (atomic_exchange(&request.busy_in_process, self) != self)
        return sem_init(&request.done, 0, 0) == 0;
    return sem_trywait(&request.done) == 0; /* the helper of an abandoned request has finished since */
}

size_t native_stack_of_thread(pid_t tid, struct native_frame *frames, size_t capacity)
{
    if (!claim_request())
        return 0;
    int saved_errno = errno;
    size_t count = 0;
    request.tid = tid;
    pthread_t helper;
    if (own_thread_start(&helper, "libprof-unwind", serve_request, NULL) != 0) {
        request.busy_in_process = 0;
    } else {
        pthread_detach(helper);
        struct timespec deadline;
        clock_gettime(CLOCK_REALTIME, &deadline);
        deadline.tv_sec += LONGEST_WAIT_S;
        if (sem_timedwait(&request.done, &deadline) == 0) {
            count = request.count < capacity ? request.count : capacity;
            for (size_t i = 0; i < count; i++)
                frames[i] = request.frames[count - 1 - i];
            request.busy_in_process = 0;
        }
    }
    errno = saved_errno;
    return count;
}
