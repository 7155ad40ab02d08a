/* The probes that a rule can name. Each is code in the preload that looks into a call's arguments, for what the
 * function's name does not tell. They are not stored, so their order is free. */
#pragma once

/* Each with its word, and the least and the most arguments that a rule gives it. */
#define PROBE_KINDS(X)                                                                                                 \
    X(PROBE_MODULE, "module", 1, 3)                   /* the nn.Module that is called, its args and its kwargs */      \
    X(PROBE_PROFILER_ENTER, "profiler_enter", 1, 1)   /* a record_function, or torch's profiler */                     \
    X(PROBE_PROFILER_EXIT, "profiler_exit", 1, 1)     /* the same */                                                   \
    X(PROBE_YIELD_CUPTI, "yield_cupti", 0, 0)         /* another tool is about to subscribe */                         \
    X(PROBE_RECLAIM_CUPTI, "reclaim_cupti", 0, 0)     /* and has let go when this returns */                           \
    X(PROBE_GIVE_UP_CUPTI, "give_up_cupti", 0, 0)     /* or will leave CUPTI of no use to others */                    \
    X(PROBE_NVTX_PUSH, "nvtx_push", 1, 1)             /* the text */                                                   \
    X(PROBE_NVTX_POP, "nvtx_pop", 0, 0)               /* */                                                            \
    X(PROBE_NVTX_MARK, "nvtx_mark", 1, 1)             /* the text */                                                   \
    X(PROBE_ACTION_START, "action_start", 1, 1)       /* the name of a range */                                        \
    X(PROBE_ACTION_STOP, "action_stop", 1, 1)         /* the same */                                                   \
    X(PROBE_OPTIMIZER_BUILT, "optimizer_built", 1, 1) /* the optimizer */                                              \
    X(PROBE_OPTIMIZER, "optimizer", 0, 1)             /* the one that steps, or a tuple that begins with it */         \
    X(PROBE_AUTOGRAD, "autograd", 0, 0)               /* autograd's threads work while this waits */                   \
    X(PROBE_GRAPH, "graph", 1, 1)                     /* the CUDA graph */                                             \
    X(PROBE_DEFAULT_GROUP, "default_group", 1, 1)     /* the process group */                                          \
    X(PROBE_JOIN_GROUP, "join_group", 2, 2)           /* the rank and the world's size */                              \
    X(PROBE_COLLECTIVE, "collective", 1, 3)           /* the group, async_op, and a tensor of an agreed size */        \
    X(PROBE_TRANSFER, "transfer", 4, 4)               /* the group, the peer, its rank in the group, the tensor */     \
    X(PROBE_FUNCTIONAL, "functional", 1, 2)           /* a group or a mesh, and a tensor of an agreed size */          \
    X(PROBE_AWAITED, "awaited", 1, 1)                 /* the result of a functional collective */                      \
    X(PROBE_DDP, "ddp", 1, 1)                         /* the DDP module that is called */                              \
    X(PROBE_STAGE_BACKWARD, "stage_backward", 2, 2)   /* a pipeline's stage, and whether this pass is its last */      \
    X(PROBE_FSDP1_GATHER, "fsdp1_gather", 1, 1)       /* the handle of the parameters */                               \
    X(PROBE_FSDP1_REDUCE, "fsdp1_reduce", 1, 1)       /* the same */                                                   \
    X(PROBE_WORKER, "worker", 1, 1)                   /* the number of this worker of a loader */                      \
    X(PROBE_THREAD, "thread", 1, 1)                   /* the Thread whose run() this calls */                          \
    X(PROBE_ENDING, "ending", 0, 0)                   /* the main thread's script has ended */                         \
    X(PROBE_ENVIRONMENT, "environment", 1, 1)         /* the variable that is being set */

enum probe_kind {
    PROBE_NONE,
#define CONSTANT(constant, ...) constant,
    PROBE_KINDS(CONSTANT)
#undef CONSTANT
    PROBE_KIND_COUNT
};
