"""NVTX from its real users: C on NVIDIA's headers, the nvtx package, torch, libnvToolsExt and libnccl."""

from gpu_jobs import SOURCE_TESTS, Run, cached


def profile_command(session, command):
    return Run(session, session.run(*command))


def profile_script(session, script, **options):
    return Run(session, session.python(script, **options))


def range_counts(run):
    return {name: entry["calls"] for name, entry in run.ranges.items()}


def test_every_form_from_c(session):
    run = profile_command(session, [SOURCE_TESTS / "nvtx_ranges"])
    assert run.stdout == "0 1 2 0 1 1 0 2 1 0 -1\n"
    pushed = ["narrow", "wide é世😀", "attributes", "io:registered", "io:ü"]
    started = ["started wide", "started with attributes", "io:started", "ended elsewhere"]
    marks = ["mark", "wide mark", "mark with attributes", "io:mark"]
    assert range_counts(run) == dict.fromkeys(pushed + started + marks, 1)
    assert sorted(row[0] for row in run.query("SELECT name FROM slice WHERE dur >= 0")) == sorted(
        pushed + started + marks
    )


def test_awkward_text_is_cut_or_repaired(session):
    run = profile_command(session, [SOURCE_TESTS / "nvtx_ranges", "awkward"])
    assert run.stdout == "errno kept\n"
    assert {"h" * 16384, "d:" + "h" * 16382, "bad \ufffd byte"} <= set(run.ranges)
    assert sum(range_counts(run).values()) == 6 and run.losses == {"name_cut": 2}


def test_handles_stay_good_in_a_forked_child(session):
    run = profile_command(session, [SOURCE_TESTS / "nvtx_ranges", "fork"])
    assert range_counts(run) == {"open at the fork": 1, "made:before the fork": 2}


def test_ranges_from_the_nvtx_package(session):
    run = profile_script(
        session,
        """
        import nvtx
        @nvtx.annotate("decorated", domain="model")
        def layer():
            nvtx.push_range("pushed")
            nvtx.pop_range()
        for _ in range(3):
            layer()
        nvtx.end_range(nvtx.start_range("started"))
        """,
    )
    assert range_counts(run) == {"model:decorated": 3, "pushed": 3, "started": 1}


def test_ranges_from_torch_whose_real_cupti_has_no_driver(session):
    run = profile_script(
        session,
        """
        import torch
        for _ in range(2):
            with torch.cuda.nvtx.range("forward"):
                print(torch.cuda.nvtx.range_push("layer"), torch.cuda.nvtx.range_pop())
        torch.cuda.nvtx.range_end(torch.cuda.nvtx.range_start("started"))
        print("libcupti" in open("/proc/self/maps").read(), torch.cuda.is_available())
        """,
    )
    assert run.stdout.startswith("1 1\n1 1\nTrue")
    assert range_counts(run) == {"forward": 2, "layer": 2, "started": 1}
    assert run.stdout.endswith("True\n") or "no NVIDIA driver" in run.gpu["status"]


def test_ranges_from_the_library_that_older_torch_uses(session):
    library = cached("nvtx-12.1/nvidia/nvtx/lib/libnvToolsExt.so.1")
    script = f"import ctypes; old = ctypes.CDLL({str(library)!r}); old.nvtxRangePushA(b'old'); old.nvtxRangePop()"
    assert range_counts(profile_script(session, script)) == {"old": 1}


def test_another_tool_keeps_its_injection(session):
    script = "import os; print(os.environ['NVTX_INJECTION64_PATH'], os.environ['CUDA_INJECTION64_PATH'])"
    run = profile_script(session, script, env={"NVTX_INJECTION64_PATH": "tool.so", "CUDA_INJECTION64_PATH": "tool.so"})
    assert run.stdout == "tool.so tool.so\n" and "NVTX_INJECTION64_PATH" in run.text
