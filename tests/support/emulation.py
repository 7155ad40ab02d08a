"""A whole aarch64 machine under qemu, with Debian's kernel and no network. All its files are in its initramfs."""

import os
import shlex
import shutil
import stat
from pathlib import Path

import pytest
from harness import BUILD, ROOT, environment

CROSS_BUILD = BUILD / "aarch64"
VERSIONS = ["3.11", "3.12"]  # one for each of the two frame hooks
FREE_THREADED = ["3.14t"]
ENVIRONMENTS = ["pytest", "json-schema", *(f"python{version}" for version in VERSIONS + FREE_THREADED)]
PYTHON = "/cache/libprof/python3.12/bin/python"

# The shell stays the first process, to reap orphans.
INIT = """#!/bin/sh
export PATH=/usr/bin:/usr/sbin HOME=/tmp XDG_CACHE_HOME=/cache LANG=C.UTF-8 PYTHONDONTWRITEBYTECODE=1 CI=true
mkdir -p /proc /sys /dev /tmp
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mkdir /dev/shm /dev/pts
mount -t devpts devpts /dev/pts
chmod 1777 /tmp /dev/shm
cd /src
({script}) </dev/null
echo "exit code $?"
echo o >/proc/sysrq-trigger
sleep 60
"""


def guest_environment(name):
    return environment(f"aarch64/libprof/{name}")


def program(name):
    return shutil.which(name) or pytest.skip(f"needs {name}")


def cross_built(name):
    if not (CROSS_BUILD / name).exists():
        pytest.skip("needs make aarch64-test-programs")
    return CROSS_BUILD / name


class Initramfs:
    """In cpio's "newc" format. The cpio program cannot put a file under another name."""

    def __init__(self, file):
        self.file = file
        self.names = {Path("/")}

    def add(self, name, mode, content=b"", mtime=0):
        name = Path(name)
        if name in self.names:
            return
        self.add(name.parent, stat.S_IFDIR | 0o755)
        self.names.add(name)
        path = os.fsencode(name)[1:] + b"\0"
        fields = [len(self.names), mode, 0, 0, 1, mtime, len(content), 0, 0, 0, 0, len(path), 0]
        for part in b"070701" + b"".join(b"%08x" % field for field in fields) + path, content:
            self.file.write(part)
            self.file.write(bytes(-len(part) % 4))

    def copy(self, name, source):
        status = source.lstat()
        if stat.S_ISDIR(status.st_mode):
            self.add(name, stat.S_IFDIR | 0o755)
            for child in source.iterdir():
                self.copy(f"{name}/{child.name}", child)
        else:
            content = os.fsencode(os.readlink(source)) if source.is_symlink() else source.read_bytes()
            self.add(name, status.st_mode, content, int(status.st_mtime))


def boot(session, script, cpu, environments=()):
    """Runs shell lines in /src, which is this checkout with the binaries for aarch64. Gives their output."""
    system = environment("aarch64-system")
    (kernel,) = system.glob("boot/vmlinuz-*")
    files = {
        "/usr": system / "usr",
        **{f"/cache/libprof/{name}": guest_environment(name) for name in [*ENVIRONMENTS, *environments]},
        **{f"/src/{name}": ROOT / name for name in ("tests", "tools/scripting", "pyproject.toml")},
        **{f"/src/build/{name}": cross_built(f"manylinux/{name}") for name in ("libprof.so", "prof", "profd")},
        "/src/build/tests": cross_built("tests"),
    }
    image = session.folder / "initramfs"
    try:
        with image.open("wb") as file:
            initramfs = Initramfs(file)
            initramfs.add("/init", stat.S_IFREG | 0o755, INIT.format(script=script).encode())
            for name, versions in {"versions": VERSIONS, "free-threaded": FREE_THREADED}.items():
                initramfs.add(f"/src/tests/python/{name}.txt", stat.S_IFREG | 0o644, " ".join(versions).encode())
            for name in "bin", "sbin", "lib":
                initramfs.add(f"/{name}", stat.S_IFLNK | 0o777, f"usr/{name}".encode())
            for name, source in files.items():
                initramfs.copy(name, source)
        machine = ["-M", "virt", "-cpu", cpu, "-smp", 2, "-m", "4G", "-nic", "none", "-no-reboot"]
        console = ["-display", "none", "-monitor", "none", "-serial", "stdio"]
        linux = ["-kernel", kernel, "-initrd", image, "-append", "console=ttyAMA0 quiet panic=-1 mitigations=off"]
        done = session.run(program("qemu-system-aarch64"), *machine, *console, *linux, preload=False)
    finally:
        image.unlink()
    print(done.stdout)
    assert "\nexit code 0\n" in done.stdout
    return done.stdout


def pytest_in_guest(*arguments):
    """The shell line for that. It fails if it finds no test, or skips one."""
    main = "import sys; sys.path.append('/cache/libprof/pytest'); import pytest; sys.exit(pytest.main())"
    options = ["-q", "--color=no", "--tb=short", "--durations=5", "-p", "no:cacheprovider"]
    return shlex.join([PYTHON, "-c", main, *options, *arguments])
