"""The wheel and the tarball that `make dist` built, installed as a user would."""

import os
import shlex
import sys
import sysconfig
from pathlib import Path

import pytest
from harness import CACHE, ROOT
from isolation import container

NOBODY = 65534


def dist(suffix):
    built = list((ROOT / "dist").glob(f"libprof-*{os.uname().machine}{suffix}"))
    if not built:
        pytest.skip("needs make dist, which failed or has not run")
    return max(built, key=os.path.getmtime)


def new_environment(session, interpreter=sys.executable, name="venv"):
    """A virtual environment with no pip of its own. On the tests' own Python it borrows their torch."""
    folder = session.folder / name
    session.run(interpreter, "-m", "venv", "--without-pip", folder, preload=False)
    if interpreter == sys.executable:
        (site_packages(folder) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder


def site_packages(folder):
    return max(folder.glob("lib/python3.*/site-packages"), key=lambda path: len(str(path)))


def pip_install(session, folder, *arguments, **options):
    pip = [CACHE / "uv/bin/python", "-m", "pip", "--python", folder / "bin/python"]
    return session.run(*pip, "install", "--disable-pip-version-check", *arguments, preload=False, **options)


def with_wheel(session, *arguments, **options):
    """Installed by uv, which is quicker than pip."""
    folder = new_environment(session, *arguments, **options)
    session.run(
        CACHE / "uv/bin/uv", "pip", "install", "--no-cache", "--offline", "-p", folder, dist(".whl"), preload=False
    )
    return folder


def repository(session):
    """The working tree as it is now, committed, at a git URL."""
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", f"--git-dir={session.folder}/git"]
    for words in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Everything"]):
        session.run(*git, f"--work-tree={ROOT}", *words, preload=False)
    return f"git+file://{session.folder}/git"


def wheel_by_pip(session):
    folder = new_environment(session)
    pip_install(session, folder, "--no-index", dist(".whl"))
    return folder


def from_git(session, **variables):
    folder = new_environment(session)
    pip_install(session, folder, repository(session), env=variables)
    return folder


def as_ordinary_user(session):
    """The start of a command that runs the rest without root, and out of sight of the checkout."""
    if os.geteuid() != 0:
        return []
    # The Pythons may lie in root's home, so in our own mounts a folder that anyone may enter covers it.
    needed = dict(enumerate([CACHE, Path(sys.base_prefix), session.folder], 3))
    closed = {parent for path in needed.values() for parent in path.parents if not parent.stat().st_mode & 1}
    lines = [f"exec {fd}<{shlex.quote(str(path))}" for fd, path in needed.items()]
    lines += [f"mount -t tmpfs tmpfs {shlex.quote(str(path))}" for path in [ROOT, *sorted(closed, reverse=True)]]
    for fd, path in needed.items():
        place = shlex.quote(str(path))
        lines += [f"mkdir -p {place}", f"mount --no-canonicalize --bind /proc/self/fd/{fd} {place}", f"exec {fd}<&-"]
    session.folder.chmod(0o777)
    user = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    return [*container(session, "\n".join([*lines, 'cd "$PWD"'])), *user, "env", f"HOME={session.folder}"]
