"""usage: attach_target.py LIBRARY KIND... Keeps a thread busy with each kind of work, and checks the results, until its
standard input ends. LIBRARY is busy.c."""

import ctypes
import os
import select
import signal
import sys
import threading

library = ctypes.CDLL(sys.argv[1])
wrong = []


def in_threads():
    results = []
    threads = [threading.Thread(target=lambda: results.append(sum(range(1000)))) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return results == [499500] * 4


def in_read():
    return os.read(0, 1) == b""


def in_signals():
    caught = []
    signal.signal(signal.SIGUSR1, lambda *_: caught.append(1))
    for _ in range(100):
        signal.raise_signal(signal.SIGUSR1)
    return len(caught) == 100


def one_round(kind):
    if not (globals().get(f"in_{kind}") or getattr(library, f"in_{kind}"))():
        wrong.append(kind)


def input_has_ended():
    return select.select([0], [], [], 0)[0]


def keep_busy(kind):
    while not input_has_ended():
        one_round(kind)


others = [threading.Thread(target=keep_busy, args=[kind]) for kind in sys.argv[3:]]
for other in others:
    other.start()
print("ready", flush=True)
keep_busy(sys.argv[2])
for other in others:
    other.join()
print("wrong:", *wrong)
