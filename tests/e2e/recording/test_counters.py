"""Counters, from their sources to the exports."""

import contextlib
import sqlite3
import subprocess
import sys

import pytest
from harness import has_stepped, wait_for


def exported(session, key):
    """The counter's values that are not 0, by step."""
    session.prof("export", "--format", "sqlite", "--all", "-o", "run.db")
    with contextlib.closing(sqlite3.connect(session.folder / "run.db")) as database:
        return dict(database.execute("SELECT step, value FROM counters WHERE name = ?", [key]))


def test_garbage_collections_are_counted_in_their_steps(session):
    source = """
        import gc
        gc.disable()
        def advance(collections):
            for _ in range(collections): gc.collect(0)
        gc.collect()
        for collections in (0, 2, 0, 3): advance(collections)
        gc.collect()
    """
    session.python(source, env={"LIBPROF_STEP": "advance"})
    assert exported(session, "gc_collections") == {1: 2, 3: 3}
    (values,) = session.query(
        """SELECT CAST(value AS INT) FROM counter JOIN counter_track t ON t.id = track_id
        WHERE t.name = 'Garbage collections' ORDER BY ts""",
        export=["--all"],
    )
    assert values == [["2"], ["0"], ["3"]]


def test_major_page_faults_reach_a_step_from_the_sender(session):
    script = session.script("""
        import mmap, os, resource, select
        def advance(work): work()
        def read_pages():
            for page in range(64): mapped[page * mmap.PAGESIZE]
        with open("shard", "w+b") as file:
            file.write(b"x" * 64 * mmap.PAGESIZE)
            file.flush()
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            mapped = mmap.mmap(file.fileno(), 0)
        mapped.madvise(mmap.MADV_RANDOM)
        def advance_until_told():
            while not select.select([0], [], [], 0.05)[0]: advance(int)
            os.read(0, 1)
        advance_until_told()
        before = resource.getrusage(resource.RUSAGE_SELF).ru_majflt
        advance(read_pages)
        print(resource.getrusage(resource.RUSAGE_SELF).ru_majflt - before, flush=True)
        advance_until_told()
    """)
    job = session.start(sys.executable, script, env={"LIBPROF_STEP": "advance"}, stdin=subprocess.PIPE)
    # The sender's values may be a round early, and those before the first step are in none.
    session.report_when(has_stepped(), "a step")
    print(file=job.stdin, flush=True)
    faults = int(job.stdout.readline())
    if not faults:
        pytest.skip("the test's folder is in memory")
    wait_for(lambda: sum(exported(session, "major_page_faults").values()) >= faults, "the faults")
    job.communicate()
    assert sum(exported(session, "major_page_faults").values()) < 2 * faults
