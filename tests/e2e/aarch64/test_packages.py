"""The wheel and the tarball for aarch64, under qemu's user mode. That cannot start a collector as a job
does, so these tests start it."""

import json
import re
import signal
import tarfile
import zipfile

import pytest
from emulation import cross_built, guest_environment, program
from harness import CACHE, FIXTURES, calls, environment
from isolation import wait_until_listening

pytestmark = pytest.mark.long

# By the size of a page. With large ones, qemu crashes any program as it maps the small libraries of glibc 2.28.
GLIBC = {4096: "2.28", 65536: "2.36"}

JOB = """
    import os, signal, site, sys, threading
    for folder in sys.argv[1:]: site.addsitedir(folder)
    def leaf(): pass
    def repeat(count):
        for _ in range(count): leaf()
    def die(): os.kill(os.getpid(), signal.SIGKILL)
    threads = [threading.Thread(target=repeat, args=[5000]) for _ in range(4)]
    for thread in threads: thread.start()
    for thread in threads: thread.join()
    print(os.uname().machine, os.confstr("CS_GNU_LIBC_VERSION"), os.sysconf("SC_PAGESIZE"), flush=True)
    die()
"""


def package(suffix):
    return max(cross_built("dist").glob(f"*{suffix}"), key=lambda path: path.stat().st_mtime)


def emulator(page_bytes=65536):
    oldest = environment("manylinux-aarch64") / "aarch64-conda-linux-gnu/sysroot"
    glibc = oldest if GLIBC[page_bytes] == "2.28" else environment("aarch64-libraries")
    return [program("qemu-aarch64-static"), "-cpu", "neoverse-n1", "-L", glibc, "-p", page_bytes]


def from_tarball(session):
    session.run("tar", "-xzf", package("-linux-aarch64.tar.gz"), preload=False)
    (folder,) = session.folder.glob("libprof-[0-9]*")
    return folder


def from_wheel(session):
    folder = session.folder / "site"
    install = [CACHE / "uv/bin/uv", "pip", "install", "--no-cache", "--offline", "-p", CACHE / "uv", "--target", folder]
    session.run(*install, "--python-platform", "aarch64-manylinux_2_28", package(".whl"), preload=False)
    return folder


def report_on_aarch64(session, qemu, folder, *run):
    return json.loads(
        session.run(*qemu, folder / "bin/prof", "report", "--json", "--top", 0, *run, preload=False).stdout
    )


@pytest.mark.parametrize("page_bytes", GLIBC)
@pytest.mark.parametrize("install, version", [(from_tarball, "3.11"), (from_wheel, "3.12")])
def test_a_killed_job_has_its_exact_counts_and_its_run_opens_on_both_processors(session, install, version, page_bytes):
    folder, qemu, socket = install(session), emulator(page_bytes), session.folder / "s"
    session.start(*qemu, folder / "bin/profd", "--socket", socket, preload=False)
    wait_until_listening(socket)

    command = [*qemu, guest_environment(f"python{version}") / f"bin/python{version}", session.script(JOB)]
    if install is from_wheel:
        command, way_in = [*command, folder], {"LIBPROF": "on"}
    else:
        way_in = {"LD_PRELOAD": folder / "lib/libprof.so"}
    job = session.run(*command, preload=False, env={**way_in, "LIBPROF_SOCKET": socket}, code=-signal.SIGKILL)
    assert (job.stdout, job.stderr) == (f"aarch64 glibc {GLIBC[page_bytes]} {page_bytes}\n", "")

    here = session.report_when(lambda report: report["state"] == "died", "the death")
    for report in here, report_on_aarch64(session, qemu, folder):
        assert {"repeat": 4, "leaf": 20_000, "die": 1}.items() <= calls(report, "job.py").items()
        assert (report["state"], report["lost"], report["findings"][0]["function"]) == ("died", 0, "die")


def test_stored_runs_give_the_same_report_on_both_processors(session):
    folder, runs = from_tarball(session), sorted(FIXTURES.glob("format-*/*/"))
    assert runs
    for run in runs:
        assert report_on_aarch64(session, emulator(), folder, run) == session.report(run), run


def test_the_binaries_load_with_any_size_of_page_and_export_only_entry_points(session):
    folder = from_tarball(session)
    for name in "bin/prof", "bin/profd", "lib/libprof.so":
        headers = session.run("readelf", "-lhW", folder / name, preload=False).stdout
        assert "AArch64" in headers and set(re.findall(r"^ +LOAD .* (\w+)$", headers, re.MULTILINE)) == {"0x10000"}
    symbols = session.run("nm", "-D", "--defined-only", folder / "lib/libprof.so", preload=False).stdout.splitlines()
    assert symbols and all(re.search(" (libprof_|cupti|InitializeInjection)", line) for line in symbols)


def test_both_hold_the_licences_and_versions_of_the_libraries_for_aarch64():
    assert package(".whl").name.endswith("-py3-none-manylinux_2_28_aarch64.whl")
    wheel = zipfile.ZipFile(package(".whl"))
    for names in wheel.namelist(), tarfile.open(package(".tar.gz")).getnames():
        assert {"libelf", "libunistring", "libiberty", "LGPL-3", "NOTICE"} <= {name.split("/")[-1] for name in names}
    assert re.search("^elfutils=[0-9]", wheel.read("libprof/licenses/versions").decode(), re.MULTILINE)
