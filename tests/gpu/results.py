"""gpu-check's table and archives. Each grows as rows come in, so whatever stops the check leaves them readable."""

import contextlib
import gzip
import tarfile
import threading
import time

from machine import FAIL, NOT_RUN, PASS

NAME_WIDTH = 58
TABLE, LOGS, FIXTURES, RUNS = "table.txt", "logs.tar.gz", "fixtures.tar.gz", "runs.tar.gz"
LARGEST_KEPT_RUN_BYTES = 4 << 20


def append_to_archive(archive, files):
    """gzip streams may follow one another, and tar needs no end mark, so an archive can grow in place."""
    entries = b""
    for name, path in files.items():
        data, entry = path.read_bytes(), tarfile.TarInfo(name)
        entry.size, entry.mtime = len(data), int(time.time())
        entries += entry.tobuf() + data + bytes(-len(data) % tarfile.BLOCKSIZE)
    if entries:
        with archive.open("ab") as file:
            file.write(gzip.compress(entries, compresslevel=6))


class Results:
    def __init__(self, folder):
        self.folder, self.rows, self.lock = folder, [], threading.Lock()
        folder.mkdir(parents=True, exist_ok=True)
        for name in (TABLE, LOGS, FIXTURES, RUNS):
            (folder / name).unlink(missing_ok=True)

    def write(self, line):
        with self.lock, (self.folder / TABLE).open("a") as table:
            print(line, file=table)
            print(line, flush=True)

    def add(self, row):
        self.rows.append(row)
        self.write(f"{row.name:{NAME_WIDTH}}  {row.verdict:7}  {' '.join(row.detail.split())}".rstrip())

    def keep_files(self, check, machine):
        with self.lock:
            logs = {f"logs/{check}/{path.name}": path for path in sorted(machine.logs.iterdir())}
            append_to_archive(self.folder / LOGS, logs)
            fixtures = {f"fixtures/{path.name}": path for path in machine.fixtures.iterdir()}
            append_to_archive(self.folder / FIXTURES, fixtures)
            for runs in machine.scratch.glob("runs-*/"):
                # A collector that is closing its run may still rename a file.
                with contextlib.suppress(FileNotFoundError):
                    files = [path for path in runs.rglob("*") if path.is_file()]
                    if sum(path.stat().st_size for path in files) <= LARGEST_KEPT_RUN_BYTES:
                        stored = {f"runs/{check}/{path.relative_to(machine.scratch)}": path for path in files}
                        append_to_archive(self.folder / RUNS, stored)

    def count(self, verdict):
        return sum(row.verdict == verdict for row in self.rows)

    def sum_up(self, seconds):
        counts = map(self.count, (PASS, FAIL, NOT_RUN))
        self.write("\n{} passed, {} failed, {} not run, in {:.0f} s".format(*counts, seconds))
