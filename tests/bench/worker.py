"""One contestant of the benchmark. It stays alive, and times one short round for each line on its input.

usage: worker.py calls|launches|step [viztracer [OPTION...]]
"""

import sys
import time
from pathlib import Path

CALLS, LAUNCHES, FLUSH_SECONDS = 100_000, 20_000, 0.3


def leaf():
    pass


def call_round():
    """Nanoseconds for each call, by this thread's CPU clock, which other processes on the machine do not move."""
    start = time.thread_time_ns()
    for _ in range(CALLS):
        leaf()
    return (time.thread_time_ns() - start) / CALLS


def launcher():
    from cudasim import Cuda

    cuda = Cuda()

    def launch_round():
        """Nanoseconds for each launch, on all threads: records are decoded and sent on others."""
        start = time.process_time_ns()
        cuda.launch("kernel", us=1, count=LAUNCHES)
        cuda.synchronize()
        time.sleep(FLUSH_SECONDS)
        return (time.process_time_ns() - start) / LAUNCHES

    return launch_round


def trainer():
    sys.path.insert(0, str(Path(__file__).parents[1] / "workloads"))
    import torch
    import transformer

    model = transformer.Transformer()
    optimizer = torch.optim.AdamW(model.parameters())
    batches = iter(torch.utils.data.DataLoader(transformer.Progressions(10**6), batch_size=transformer.BATCH))

    def step_round():
        """Nanoseconds for three steps, after one that warms the caches."""
        transformer.train_step(model, optimizer, *next(batches))
        start = time.perf_counter_ns()
        for _ in range(3):
            transformer.train_step(model, optimizer, *next(batches))
        return time.perf_counter_ns() - start

    return step_round


def main():
    one_round = {"calls": lambda: call_round, "launches": launcher, "step": trainer}[sys.argv[1]]()
    if sys.argv[2:3] == ["viztracer"]:
        from viztracer import VizTracer

        tracer = VizTracer(verbose=0, **dict.fromkeys(sys.argv[3:], True))
        tracer.start()
    for _ in sys.stdin:
        print(one_round(), flush=True)


main()
