"""The wheel, the tarball and pip's own build, each used outside the checkout."""

import email
import json
import re
import shutil
import sys
import tarfile
import zipfile

import pytest
from attaching import LOOP, end, start_ready, way_in
from gpu_jobs import simulate
from harness import CACHE, ROOT, WORKLOADS, calls, environment, python, torchrun
from installs import (
    as_ordinary_user,
    dist,
    from_git,
    pip_install,
    site_packages,
    wheel_by_pip,
    with_wheel,
)
from isolation import container, wait_until_listening
from native_stacks import NATIVE_JOB, check_stack_of_blocked_thread

long = pytest.mark.long
JOB = "def work(): pass\nfor _ in range(7): work()"


def unpacked_tarball(session):
    session.run("tar", "-xzf", dist(".tar.gz"), preload=False)
    (folder,) = session.folder.glob("libprof-*.*")
    return folder


@pytest.mark.parametrize(
    "install", [wheel_by_pip, pytest.param(from_git, marks=long), pytest.param(unpacked_tarball, marks=long)]
)
def test_an_ordinary_user_profiles_fsdp(session, install):
    folder, user = install(session), as_ordinary_user(session)
    script = shutil.copy(WORKLOADS / "fsdp.py", session.folder)
    if install is unpacked_tarball:
        command = [folder / "bin/prof", "run", "--", *torchrun(2, script, "--steps", 8)]
    else:
        command = ["env", "LIBPROF=on", *torchrun(2, script, "--steps", 8, interpreter=folder / "bin/python")]
    session.run(*user, *command, preload=False)
    report = json.loads(session.run(*user, folder / "bin/prof", "report", "--json", "--top", 0, preload=False).stdout)
    assert (report["state"], report["lost"]) == ("finished", 0)
    assert [(rank["rank"], rank["steps"]) for rank in report["ranks"]] == [(0, 8), (1, 8)]
    assert calls(report, "fsdp.py")["train_step"] == 16
    assert session.runs.stat().st_uid != 0 and len(list(session.runs.iterdir())) == 1


def under_target(session):
    pip_install(session, CACHE / "uv", "--no-index", "--target", session.folder / "target", dist(".whl"))
    return session.folder / "target"


def in_an_awkward_folder(session):
    return with_wheel(session, name="[a]*")


def from_git_unoptimised(session):
    return from_git(session, CFLAGS="-O0")


@pytest.mark.parametrize(
    "install",
    [unpacked_tarball, under_target, in_an_awkward_folder, pytest.param(from_git_unoptimised, marks=pytest.mark.long)],
)
def test_the_three_binaries_find_each_other_and_their_own_unwinder(session, install):
    folder = install(session)
    (session.folder / "prof").symlink_to(folder / "bin/prof")
    done = session.run("./prof", "run", "--", sys.executable, session.script(JOB), preload=False)
    assert "job.py  1 rank  finished" in done.stderr and calls(session.report())["work"] == 7
    findings = session.run("./prof", "doctor", preload=False).stdout
    for topic in ("libprof", "Native stacks"):
        assert re.search(f"^{topic} +yes .*{re.escape(str(folder))}/", findings, re.MULTILINE), findings


def test_native_stacks_work_with_the_unwinder_that_is_shipped(session, monkeypatch):
    """It is newer than the headers that the library is compiled with."""
    monkeypatch.setenv("LD_LIBRARY_PATH", str(unpacked_tarball(session) / "lib"))
    check_stack_of_blocked_thread()

    (library,) = session.folder.glob("libprof-*/lib/libprof.so")
    run = simulate(session, NATIVE_JOB, env={"LD_PRELOAD": library, "LIBPROF_TRACE": "python,cuda,native"})
    stacks = run.query("SELECT name FROM slice WHERE EXTRACT_ARG(arg_set_id, 'debug.native_stack') GLOB '*matmul*'")
    assert run.stdout == "2 True\n" and len(stacks) == 2


def test_pip_names_the_system_packages_that_are_missing(session):
    hide = "for file in $(gcc -print-file-name=libzstd.a) $(command -v protoc-c); do mount -B /dev/null $file; done"
    shutil.copytree(ROOT, session.folder / "clone", ignore=shutil.ignore_patterns("build", "dist", ".git"))
    pip = [CACHE / "uv/bin/python", "-m", "pip", "wheel", "--no-build-isolation", "./clone"]
    backend = {"PYTHONPATH": environment("hatchling")}
    done = session.run(*container(session, hide), *pip, preload=False, env=backend, code=1)
    assert "apt-get install protobuf-c-compiler libzstd-dev\n" in done.stderr


def test_the_wheel_is_tagged_for_every_python_and_holds_the_licence_of_all_that_is_linked_in():
    assert dist(".whl").name.endswith("-py3-none-manylinux_2_28_x86_64.whl")
    linked = set(re.findall(r" -l:?(?:lib)?([a-z][a-z0-9-]+)", (ROOT / "Makefile").read_text())) - {"dl"}
    assert {"sqlite3", "protobuf-c"} <= linked
    for names in (zipfile.ZipFile(dist(".whl")).namelist(), tarfile.open(dist(".tar.gz")).getnames()):
        licences = {name.split("licenses/")[1] for name in names if "licenses/" in name}
        assert {f"lib{name}" for name in linked} | {"libunwind", "zlib1g", "LGPL-3", "LICENSE", "NOTICE"} <= licences


def test_the_wheels_metadata_has_each_licence_of_the_notice():
    wheel = zipfile.ZipFile(dist(".whl"))
    (name,) = [name for name in wheel.namelist() if name.endswith("/METADATA")]
    metadata = email.message_from_bytes(wheel.read(name))
    notice = wheel.read(name.replace("METADATA", "licenses/" + metadata.get_all("License-File")[1])).decode()
    rows = notice.split("\n\n")[1].splitlines()[1:]
    assert set(metadata["License-Expression"].split(" AND ")) == {row.split()[1] for row in rows}


def on_old_glibc():
    glibc = environment("manylinux") / "x86_64-conda-linux-gnu/sysroot/lib64"
    return ["env", "LD_BIND_NOW=1", glibc / "ld-linux-x86-64.so.2", "--inhibit-cache", "--library-path", glibc]


def test_a_cold_attach_to_a_job_on_glibc_2_28(session):
    folder = unpacked_tarball(session)
    job = start_ready(session, *on_old_glibc(), python("3.12").resolve(), session.script(LOOP), **way_in("cold"))
    assert "one_step" in session.run(folder / "bin/prof", "attach", job.pid, "--for", "1s", preload=False).stdout
    end(job)


def test_everything_runs_on_a_real_glibc_2_28(session):
    folder, old = unpacked_tarball(session), on_old_glibc()
    socket = session.folder / "s"
    session.start(*old, folder / "bin/profd", "--socket", socket, preload=False)
    wait_until_listening(socket)

    source = f"""
        import ctypes, os
        print(os.confstr("CS_GNU_LIBC_VERSION"))
        ctypes.CDLL("{folder}/lib/libunwind-x86_64.so.8")
        def work(): pass
        for _ in range(7): work()
    """
    variables = {"LD_PRELOAD": folder / "lib/libprof.so", "LIBPROF_SOCKET": socket}
    job = session.run(*old, python("3.12").resolve(), session.script(source), preload=False, env=variables)
    assert (job.stdout, job.stderr) == ("glibc 2.28\n", "")
    report = session.run(*old, folder / "bin/prof", "report", "--json", "--top", 0, preload=False).stdout
    assert calls(json.loads(report))["work"] == 7
    session.run(*old, folder / "bin/prof", "export", "-o", "trace.pftrace", preload=False)


def test_uninstalling_leaves_nothing(session):
    folder = with_wheel(session)
    pip = [CACHE / "uv/bin/python", "-m", "pip", "--python", folder / "bin/python"]

    def installed():
        return {path.name for path in [*site_packages(folder).glob("libprof*"), *folder.glob("bin/prof*")]}

    assert installed() >= {"libprof", "libprof.pth", "prof", "profd"}
    session.run(*pip, "uninstall", "-y", "libprof", preload=False)
    assert installed() == set()
