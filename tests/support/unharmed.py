"""Holding a job under the preload to the same job without it."""

import textwrap

import pytest
from harness import FREE_THREADED, PYTHON_VERSIONS, calls

WORK = """
    import os, sys, time
    def work(): pass
    def repeat(count):
        for _ in range(count): work()
"""
MONITORED = PYTHON_VERSIONS[PYTHON_VERSIONS.index("3.12") :]


def cases(short, *, of):
    """Parameters of which only those in `short` are run by `make test`."""
    return [
        pytest.param(*(case if isinstance(case, tuple) else [case]), marks=[] if case in short else pytest.mark.long)
        for case in of
    ]


def versions(*short, of=PYTHON_VERSIONS, busy=True):
    """By default `make test` gets one Python for each of the two frame hooks. A free-threaded one comes again with
    eight busy threads, unless the test needs a process that has none."""
    of = [*of, *(f"{version}-busy" for version in of if busy and version in FREE_THREADED)]
    return pytest.mark.parametrize("version", cases(short or ("3.11", "3.13"), of=of))


def job(session, *parts):
    """A script made of parts, each with an indentation of its own."""
    return session.script("\n".join(textwrap.dedent(part) for part in parts))


def our_lines(done):
    return [line for line in done.stderr.splitlines() if line.startswith("libprof:")]


def unharmed(session, *command, code=0, says=(), **options):
    """Runs a command with and without the preload. They must end alike and write the same, apart from one line of
    ours for each phrase in `says`. Gives the output."""
    bare = session.run(*command, preload=False, code=code, **options)
    traced = session.run(*command, code=code, **options)
    ours = our_lines(traced)
    assert traced.stdout == bare.stdout
    assert [line for line in traced.stderr.splitlines() if line not in ours] == bare.stderr.splitlines()
    assert len(ours) == len(says) and all(phrase in line for phrase, line in zip(says, ours)), ours
    return traced.stdout


def finished(session):
    return session.report_when(lambda report: report["state"] != "running", "the run to end")


def recorded_calls(session):
    return calls(finished(session), "job.py")
