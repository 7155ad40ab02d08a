"""Imported as Python starts: keeps eight threads in the hooks, with calls and new code."""

import _thread

import _interpreters


def call():
    sum(range(2000))


def keep_busy():
    while True:
        exec(compile("call()", "<busy>", "exec"))
        for _ in range(20):
            call()


# A subinterpreter imports this too.
if _interpreters.get_current() == _interpreters.get_main():
    for _ in range(8):
        _thread.start_new_thread(keep_busy, ())
