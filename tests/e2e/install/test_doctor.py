"""prof doctor, on this machine and on simulated ones."""

import os
import re

import pytest
from gpu_jobs import cached, simulator_folder
from harness import FREE_THREADED, GIL_VERSIONS, PROF, need_root
from installs import with_wheel


def doctor(session, python_folder=None, **variables):
    """The findings by topic, each as (works, text with its fix)."""
    output = session.prof("doctor", env={"PATH": python_folder or cached("python3.12/bin"), **variables}).stdout
    rows = re.findall(r"^(\S.{13}) (yes|no) +(.*(?:\n +Fix.*)?)", output, re.MULTILINE)
    return {topic.strip(): (answer == "yes", text) for topic, answer, text in rows}


def test_a_machine_without_a_driver(session):
    if os.path.exists("/dev/nvidiactl"):
        pytest.skip("this machine has a driver")
    findings = doctor(session, cached("venv/bin"))
    for topic in ["libprof", "Runs", "Python calls", "NVTX ranges", "Native stacks"]:
        assert findings[topic][0], topic
    assert not findings["NVIDIA driver"][0] and "Fix: " in findings["NVIDIA driver"][1]
    assert not findings["GPU work"][0] and "site-packages/nvidia" in findings["GPU work"][1]
    assert list(session.folder.iterdir()) == []


@pytest.mark.parametrize("version", [GIL_VERSIONS[0], GIL_VERSIONS[-1], *FREE_THREADED])
def test_it_knows_the_supported_pythons(session, version):
    works, text = doctor(session, cached(f"python{version}/bin"))["Python calls"]
    assert works and ("only from its start" in text) == (version in FREE_THREADED)


def test_a_working_gpu(session):
    findings = doctor(session, LD_LIBRARY_PATH=simulator_folder("12.8"))
    assert findings["NVIDIA driver"] == (True, "for CUDA 12.8, with 2 GPUs")
    assert findings["GPU work"][0] and "API version 26" in findings["GPU work"][1]


@pytest.mark.parametrize(
    "variable, value, topic, phrase",
    [
        ("CUDASIM_DEVICES", 0, "NVIDIA driver", "sees no GPU"),
        ("CUDASIM_CUPTI_VERSION", 17, "GPU work", "too old"),
        ("CUDASIM_SUBSCRIBED", 1, "GPU work", "another tool"),
        ("CUDASIM_DRIVER_TOO_OLD", 1, "GPU work", "update the driver"),
        ("LIBPROF_CUPTI", "missing/libcupti.so", "GPU work", "cannot be loaded"),
        ("CUDA_INJECTION64_PATH", "tool.so", "GPU work", "unset CUDA_INJECTION64_PATH"),
        ("NVTX_INJECTION64_PATH", "tool.so", "NVTX ranges", "unset NVTX_INJECTION64_PATH"),
        ("NCCL_NVTX_DISABLE", 1, "NCCL sizes", "unset NCCL_NVTX_DISABLE"),
        ("LIBPROF_DIR", PROF / "runs", "Runs", "cannot be written"),
        ("LIBPROF_DIR", "s3://bucket/prefix", "Runs", "aws"),  # which is not on the PATH
        ("PATH", "missing", "Python calls", "no python3"),
    ],
)
def test_each_fault_is_named_with_its_fix(session, variable, value, topic, phrase):
    works, text = doctor(session, LD_LIBRARY_PATH=simulator_folder("13"), **{variable: value})[topic]
    assert not works and phrase in text and "Fix: " in text


def test_it_says_whether_the_variable_is_enough_and_names_a_bad_setting(session):
    assert not doctor(session)["LIBPROF=on"][0]
    findings = doctor(session, with_wheel(session) / "bin", LIBPROF_HANG="soon")
    assert findings["LIBPROF=on"][0] and "LIBPROF_HANG=soon" in findings["Settings"][1]


def test_it_says_whether_it_may_attach(session):
    need_root()
    assert doctor(session)["Attach"][0]
    traced = session.run("strace", "-o", "/dev/null", PROF, "doctor", preload=False).stdout
    assert re.search("^Attach +no .*\n +Fix: .*LIBPROF=standby", traced, re.MULTILINE)


def test_the_real_cupti_cannot_crash_it(session):
    findings = doctor(session, cached("venv/bin"), LD_LIBRARY_PATH=simulator_folder("13"))
    assert not findings["GPU work"][0] and re.search("crashed|could not start", findings["GPU work"][1])
    assert "Fast clock" in findings
