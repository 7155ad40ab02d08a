"""transformer.py, with a function that adds a given share to each step. usage: regressed.py SHARE [its options]"""

import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "workloads"))
import transformer

share, plain_step = float(sys.argv.pop(1)), transformer.train_step


def check_gradients(seconds):
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        pass


def timed_step(*arguments):
    started = time.perf_counter()
    loss = plain_step(*arguments)
    check_gradients(share * (time.perf_counter() - started))
    return loss


transformer.train_step = timed_step
transformer.main()
