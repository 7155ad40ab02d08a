"""The Perfetto export, as the real trace processor reads it."""

import sys

from harness import ROOT

SLICES = """SELECT s.name, s.depth, t.name, p.name FROM slice s JOIN thread_track k ON s.track_id = k.id
    JOIN thread t USING (utid) JOIN process p USING (upid) WHERE EXTRACT_ARG(s.arg_set_id, 'debug.file') GLOB '*job.py'
    ORDER BY p.name, t.name, s.ts, s.depth"""
UNSOUND = "SELECT count(*) FROM slice WHERE dur < 0 OR name IS NULL"


def test_slices_depths_and_tracks_are_exactly_the_programs(session):
    script = session.script("""
        import _thread, os, time
        def leaf(): pass
        def pair(): leaf(); leaf()
        def fails(): pair(); raise KeyError
        def elsewhere(): leaf(); lock.release()
        lock = _thread.allocate_lock(); lock.acquire()
        _thread.start_new_thread(elsewhere, ()); lock.acquire()
        try: fails()
        except KeyError: leaf()
    """)
    job = {"LIBPROF_RUN": "two", "WORLD_SIZE": 2}
    both = f'RANK=0 "$0" -S {script} & RANK=1 "$0" -S {script}; wait'
    keeper = "import subprocess, sys; subprocess.run(['sh', '-c', sys.argv[1], sys.executable])"
    session.run(sys.executable, "-c", keeper, both, env=job)

    slices, unsound, total = session.query(SLICES, UNSOUND, "SELECT count(*) FROM slice WHERE category != 'phase'")
    main = [("<module>", 0), ("fails", 1), ("pair", 2), ("leaf", 3), ("leaf", 3), ("leaf", 1)]
    rank = [[name, str(depth), "MainThread"] for name, depth in main]
    rank += [["elsewhere", "0", "thread"], ["leaf", "1", "thread"]]
    assert slices == [[*row, f"rank {number}"] for number in (0, 1) for row in rank]
    assert unsound == [["0"]]
    assert int(total[0][0]) == sum(function["calls"] for function in session.report()["functions"])


def test_selected_steps_are_whole_and_inside_the_frames_around_them(session):
    session.python(
        """
        def inner(): pass
        def one_step():
            for _ in range(20_000): inner()
        def train():
            for _ in range(40): one_step()
        train()
        """,
        env={"LIBPROF_STEP": "one_step", "LIBPROF_OVERFLOW": "wait"},
    )
    counts = "SELECT name, depth, count(*) FROM slice WHERE name != 'garbage collection' GROUP BY 1, 2 ORDER BY 2, 1"
    rows, unsound = session.query(counts, UNSOUND, export=["--steps", "30:32"])
    expected = [("<module>", 0, 1), ("step 30", 0, 1), ("step 31", 0, 1), ("train", 1, 1), ("one_step", 2, 2)]
    assert rows == [[str(cell) for cell in row] for row in [*expected, ("inner", 3, 40_000)]]
    assert unsound == [["0"]]
    assert "it has 0:40" in session.prof("export", "-o", "none", "--steps", "50:60", code=1).stderr


def test_every_operation_has_an_arrow_from_its_own_launch(session):
    session.python(
        """
        from cudasim import Cuda
        cuda = Cuda()
        side = cuda.stream(21)
        def first(): cuda.launch("alpha", us=50)
        def second(): cuda.launch("beta", us=50, stream=side, api="cuLaunchKernel")
        def replays(): cuda.launch_graph(graph, side)
        with cuda.capture(side) as graph:
            cuda.launch("gamma", stream=side); cuda.launch("delta", stream=side)
        first(); second(); replays(); cuda.synchronize()
        """,
        env={"PYTHONPATH": ROOT / "tests" / "cudasim", "CUDASIM_GPU_CLOCK_SKEW_NS": -20_000},
    )
    (flows,) = session.query("""SELECT target.name, track.name, source.name,
        (SELECT name FROM ancestor_slice(source.id) WHERE depth = 1) FROM flow
        JOIN slice source ON source.id = slice_out JOIN slice target ON target.id = slice_in
        JOIN track ON track.id = target.track_id ORDER BY 1""")
    assert flows == [
        ["alpha", "GPU 0 stream 7", "cudaLaunchKernel", "first"],
        ["beta", "GPU 0 stream 21", "cuLaunchKernel", "second"],
        ["delta", "GPU 0 stream 21", "cudaGraphLaunch", "replays"],
        ["gamma", "GPU 0 stream 21", "cudaGraphLaunch", "replays"],
    ]


def test_a_large_run_is_cut_down_and_says_how_to_get_the_rest(session):
    session.script("def tiny(): pass\nfor _ in range(600_000): tiny()", "heavy.py")
    source = """
        import sys, heavy
        def one_step():
            for _ in range(int(sys.argv[1])): heavy.tiny()
        for _ in range(8): one_step()
    """
    env = {"LIBPROF_STEP": "one_step", "LIBPROF_OVERFLOW": "wait"}
    session.python(source, 10, env=env)
    assert "--all keeps it" in session.prof("export", "-o", "folded").stderr
    assert session.query("SELECT count(*) FROM slice WHERE name = 'tiny'") == [[["80"]]]
    assert session.prof("export", "--all", "-o", "/dev/null").stderr.startswith("Wrote 60")

    session.python(source, 1_000_000, env=env)
    said = session.prof("export", "-o", "/dev/null").stderr
    assert said.startswith("Wrote 2,000,") and "steps 6:9 only" in said


def test_selected_steps_keep_kernels_whose_records_came_seconds_later(session):
    source = """
        import time
        from cudasim import Cuda
        cuda = Cuda()
        def one_step(step):
            cuda.launch(f"kernel {step}", us=500_000)  # the GPU never catches up, so CUPTI holds on to the buffer
            time.sleep(0.3)
        for step in range(10): one_step(step)
        cuda.synchronize()
    """
    session.python(source, env={"PYTHONPATH": ROOT / "tests" / "cudasim", "LIBPROF_STEP": "one_step"})
    outer = "SELECT name, depth FROM slice WHERE name IN ('<module>', 'one_step') ORDER BY ts, depth"
    flows = "SELECT name FROM flow JOIN slice ON slice.id = slice_in ORDER BY 1"
    assert session.query(outer, flows, export=["--steps", "1:3"]) == [
        [["<module>", "0"], ["one_step", "1"], ["one_step", "1"]],
        [["kernel 1"], ["kernel 2"]],
    ]


def test_frames_that_span_a_gap_in_the_detail_do_not_overlap_themselves(session):
    source = """
        def inner(): pass
        def outer():
            for _ in range(1_000_000): inner()
        outer()
    """
    session.python(source, env={"LIBPROF_OVERFLOW": "wait"})
    (segment,) = session.runs.glob("*/*/*/detail-*")
    damaged = bytearray(segment.read_bytes())
    damaged[len(damaged) // 2] ^= 0xFF
    segment.write_bytes(damaged)
    depths = "SELECT name, depth, count(*) > 1 FROM slice WHERE name IN ('outer', 'inner') GROUP BY 1, 2"
    assert session.query(depths) == [[["inner", "2", "1"], ["outer", "1", "1"]]]
