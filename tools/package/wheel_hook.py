"""Puts the binaries into the wheel. `make dist` has them ready; for `pip install` they are built here."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def build_for_this_machine(root: str) -> Path:
    if not shutil.which("make"):
        sys.exit("libprof cannot be built without make. On Debian or Ubuntu: apt-get install make")
    # A compiler newer than ours may have new warnings, which are no reason to refuse an installation.
    command = ["make", "-s", f"-j{len(os.sched_getaffinity(0))}", "BUILD=build/pip", "WARNINGS=", "build/pip/stage"]
    if subprocess.run(command, cwd=root).returncode:
        sys.exit("libprof was not built: the lines above say why")
    return Path(root, "build/pip/stage")


class Binaries(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        portable = os.environ.get("MANYLINUX_STAGE")
        stage = Path(portable) if portable else build_for_this_machine(self.root)
        # One wheel serves every Python, since the library links none.
        platform = f"manylinux_2_28_{os.environ['MANYLINUX_ARCH']}" if portable else f"linux_{os.uname().machine}"
        build_data["tag"] = f"py3-none-{platform}"
        build_data["pure_python"] = False
        build_data["shared_scripts"] = {str(path): path.name for path in (stage / "bin").iterdir()}
        build_data["force_include"][str(stage / "lib")] = "libprof"
        build_data["force_include"][str(stage / "licenses")] = "libprof/licenses"
