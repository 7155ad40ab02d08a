/* The frame hook of Python 3.9 to 3.11: a frame evaluator that wraps the default one. */
#include <errno.h>

#include "preload/python/frames.h"
#include "preload/python/hooks.h"

enum {
    DEPTH_THAT_FITS_ANY_STACK = 24
};

static _Thread_local uintptr_t stack_floor __attribute__((tls_model("initial-exec")));

static py_evaluator evaluate;

static bool stack_is_half_used(void)
{
    if (!stack_floor) {
        int saved_errno = errno;
        pthread_attr_t attributes;
        void *bottom = NULL;
        size_t size = 0;
        if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
            pthread_attr_getstack(&attributes, &bottom, &size);
            pthread_attr_destroy(&attributes);
        }
        stack_floor = (uintptr_t)bottom + size / 2 + 1;
        errno = saved_errno;
    }
    return (uintptr_t)__builtin_frame_address(0) < stack_floor;
}

/* On 3.11 a Python call takes no C stack unless an evaluator is installed. Deep recursion that works without us must
 * work with us, so we leave until this frame returns. The slot is the interpreter's: other threads go unseen too. */
__attribute__((noinline)) static py_object *evaluate_unhooked(py_thread *thread, py_frame *frame, int throwing)
{
    py_interpreter *interpreter = py.PyInterpreterState_Main();
    recorder_count_loss(LOSS_TOO_DEEP, 1);
    bool was_ours = py._PyInterpreterState_GetEvalFrameFunc(interpreter) == evaluate;
    if (was_ours)
        py._PyInterpreterState_SetEvalFrameFunc(interpreter, py._PyEval_EvalFrameDefault);
    py_object *result = py._PyEval_EvalFrameDefault(thread, frame, throwing);
    if (was_ours && py._PyInterpreterState_GetEvalFrameFunc(interpreter) == py._PyEval_EvalFrameDefault)
        py._PyInterpreterState_SetEvalFrameFunc(interpreter, evaluate);
    return result;
}

__attribute__((noinline)) static void record_pending_exception(struct writer *writer)
{
    struct saved_error pending = python_error_save();
    exception_record(writer, pending.type, pending.value, pending.traceback);
    python_error_restore(pending);
}

static py_object *evaluate(py_thread *thread, py_frame *frame, int throwing)
{
    struct writer *writer = recorder_writer();
    if (layout.minor == 11 && (!writer || writer->depth > DEPTH_THAT_FITS_ANY_STACK) && stack_is_half_used())
        return evaluate_unhooked(thread, frame, throwing);

    py_object *code = frame_code(frame);
    /* 3.11 evaluates a generator's frame once just to create the generator. */
    if (!writer || writer->in_hook ||
        ((int_at(code, layout.code_flags) & CODE_IS_RESUMABLE) && layout.minor == 11 &&
         frame_owner(frame) == OWNED_BY_THREAD))
        return py._PyEval_EvalFrameDefault(thread, frame, throwing);

    struct open_frame entered = code_frame(writer, code);
    atomic_store_explicit(&writer->python_state, thread, memory_order_relaxed);
    if (frames_need_caller(writer))
        entered.line = frames_calling_line(writer, thread_frame(thread));
    if (entered.flags & FRAME_PROBE_MASK)
        probe_enter(writer, entered, frame);
    else
        writer_enter(writer, entered);

    py_object *result = py._PyEval_EvalFrameDefault(thread, frame, throwing);

    /* Looked up again, because this may be a fork child by now. */
    writer = recorder_writer();
    if (!writer)
        return result;
    if (!result && exception_is_escaping(writer))
        record_pending_exception(writer);
    if (!frames_exit(writer, code))
        frames_repair(writer, frame_visible(thread_frame(thread)));
    return result;
}

const char *evaluator_hook_install(void)
{
    /* torch.compile chains to a hook that was there first. Chaining the other way round has crashed. */
    py_interpreter *interpreter = py.PyInterpreterState_Main();
    if (py._PyInterpreterState_GetEvalFrameFunc(interpreter) != py._PyEval_EvalFrameDefault)
        return "another tool has replaced Python's frame evaluator";
    py._PyInterpreterState_SetEvalFrameFunc(interpreter, evaluate);
    return NULL;
}
