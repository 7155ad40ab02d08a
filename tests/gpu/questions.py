"""What CUPTI does where its documentation is silent, asked without libprof.

An answer names the simulator's switch that behaves the same way.
"""

from jobs import CAPTURE_SLACK, GRAPH_KERNELS, KERNELS
from machine import NOT_RUN, SEEN, Row, judged


def answer(question, holds, switch, if_yes=1, if_no=0):
    return Row(question, SEEN, f"{'yes' if holds else 'no'} ({switch}={if_yes if holds else if_no})")


def cupti_injection(machine):
    got = machine.run("ask_injection")
    yield answer("the driver sees an injection variable set by setenv", got["injected"], "INJECTION", if_no="0 or 2")
    states = ["open" if got[moment] else "not open" for moment in ("open_before", "open_after")]
    yield Row("/dev/nvidia* before and after CUDA starts", SEEN, ", then ".join(states))


def cupti_late_start(machine):
    got = machine.run("ask_late_start", "--folder", machine.fixtures)
    yield judged("CUPTI starts in a running process", got["plain"] == KERNELS, f"{got['plain']} of {KERNELS} kernels")
    yield answer("it traces a graph built earlier", got["old_graph"] >= GRAPH_KERNELS, "OLD_GRAPHS_TRACED")
    yield answer("a runtime launch also gives a driver callback", got["nested"], "NESTED_CALLBACKS")
    yield answer("launches during capture give callbacks", got["capture_calls"] >= KERNELS, "CAPTURE_CALLBACKS")
    yield judged("captured launches give no records", got["captured"] <= CAPTURE_SLACK, f"{got['captured']} records")
    yield answer("the last buffer callbacks win", got["rival_won"], "LAST_REGISTRATION_WINS")
    yield answer("a second subscriber can follow the first", not got["restart_error"], "RESUBSCRIBE")
    question = "graph ids are right in a second tracing period"
    if got.get("second_period"):
        yield answer(question, got["ids_match"], "STALE_GRAPH_CORRELATION", if_yes=0, if_no=1)
    else:
        yield Row(question, NOT_RUN, "a second period gave no records")


def cupti_hang(machine):
    got = machine.run("ask_hang", "--folder", machine.fixtures, "--seconds", 2 if machine.simulator else 4)
    yield answer("a flush blocks behind a stuck sync", got["blocked"], "FLUSH_BLOCKS", if_yes=2)
    if got["blocked"]:
        yield Row("what a flush gives in a hang", NOT_RUN, "the flush returned only after the kernel")
        return
    yield answer("a running kernel withholds finished ones", got["normal"] < KERNELS, "UNFINISHED_WITHHOLDS")
    finished = got["normal"] + got["forced"]
    yield judged("a forced flush gives the finished work", finished == KERNELS, f"{finished} of {KERNELS} kernels")
    if got["again"]:
        fate = "comes when it has ended (FORCED_FLUSH=2)"
    elif got["start_only"]:
        fate = "has a start and never an end (FORCED_FLUSH=1)"
    else:
        fate = "never gets its times (FORCED_FLUSH=0)" if got["untimed"] else "is never delivered"
    yield Row("the running kernel's record", SEEN, fate)


def cupti_cost(machine):
    got = machine.run("ask_cost")
    detail = (
        f"{got['before']:.2f} us before, {got['during']:.2f} while tracing, {got['after']:.2f} after it has stopped"
    )
    yield Row("a launch under CUPTI alone", SEEN, detail)


QUESTIONS = (cupti_injection, cupti_late_start, cupti_hang, cupti_cost)
