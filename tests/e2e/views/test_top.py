"""`prof top`, started from a shell in a real tmux."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from generated import generate
from harness import BUILD, DEFAULT_HANG, WORKLOADS, has_stepped, python, torchrun, wait_for
from s3 import S3

# It steps until the file `stop` appears, and then stays in `stuck` until `die` does.
JOB = """
    import os, time
    def step():
        time.sleep(0.02)
    def stuck():
        while not os.path.exists("die"):
            time.sleep(0.02)
        os.kill(os.getpid(), 9)
    while not os.path.exists("stop"):
        step()
    stuck()
"""


class Terminal:
    def __init__(self, session, socket):
        self.tmux = [shutil.which("tmux") or pytest.skip("needs tmux"), "-u", "-f", "/dev/null", "-S", socket]
        self.env = session.env(preload=False, PATH=f"{BUILD}:{os.environ['PATH']}", PS1="ready> ", LC_ALL="C.UTF-8")
        self.env.pop("NO_COLOR", None)
        self.folder = session.folder
        # Without line editing, the shell leaves the terminal's modes as it finds them.
        self.ask("new-session", "-d", "-x", 120, "-y", 24, "-c", self.folder, "sh", "-i")
        self.shows("ready>")
        self.usual_modes = self.modes()

    def ask(self, *arguments):
        words = [str(word) for word in (*self.tmux, *arguments)]
        return subprocess.run(words, env=self.env, check=True, capture_output=True, text=True).stdout

    def state(self, *names):
        return self.ask("display-message", "-p", " ".join(f"#{{{name}}}" for name in names)).split()

    def modes(self):
        modes = subprocess.check_output(["stty", "-g", "-F", *self.state("pane_tty")])
        return modes, self.state("alternate_on", "cursor_flag", "wrap_flag")

    def enter(self, command):
        self.ask("send-keys", "-l", command)
        self.press("Enter")

    def press(self, *keys):
        self.ask("send-keys", *keys)

    def text(self, *options):
        return self.ask("capture-pane", "-p", *options)

    def shows(self, pattern):
        try:
            return wait_for(lambda: re.search(pattern, self.text(), re.MULTILINE), pattern)
        except AssertionError as error:
            raise AssertionError(self.text()) from error

    def ranks(self):
        return [int(rank) for rank in re.findall(r"^ *\*?(\d+) ", self.text(), re.MULTILINE)]

    def top_pid(self):
        (shell,) = self.state("pane_pid")
        return int(Path(f"/proc/{shell}/task/{shell}/children").read_text())

    def is_given_back(self):
        return wait_for(lambda: self.modes() == self.usual_modes, "the terminal's usual modes")


@pytest.fixture
def terminal(session):
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as folder:
        terminal = Terminal(session, f"{folder}/tmux")
        yield terminal
        terminal.ask("kill-server")


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    run = tmp_path_factory.mktemp("small") / "run"
    return generate(run, ranks=4, steps=60, gpu=True, straggler=2, straggler_since=30)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    run = tmp_path_factory.mktemp("large") / "run"
    return generate(run, ranks=1024, steps=25, layers=1, straggler=701, straggler_since=12)


def start_job(session, **variables):
    return session.start(python("3.12"), session.script(JOB), env={"LIBPROF_STEP": "step", **variables})


def test_it_waits_for_a_run_and_follows_it_to_its_death(session, terminal):
    terminal.enter("prof top")
    terminal.shows("Waiting for a run\nthere is no run in")
    start_job(session)
    row = r"^ +0 +(\d+) +[\d.]+ m?s .* MiB .*\(job.py:\d+\)"
    first = int(terminal.shows(row)[1])
    terminal.shows("job.py  running, step")
    wait_for(lambda: int(terminal.shows(row)[1]) > first + 20, "more steps")

    (session.folder / "stop").touch()
    terminal.shows(r"stuck \(job.py:[56]\)")
    (session.folder / "die").touch()
    terminal.shows(r"^\d\d:\d\d:\d\d DIED in step \d+\. Rank 0")
    terminal.shows(r"^ +\*0 .*stuck \(job.py")

    for name in "stop", "die":
        (session.folder / name).unlink()
    start_job(session)
    terminal.shows("job.py  running, step")
    assert "DIED" not in terminal.text()


def test_into_a_pipe_it_prints_one_frame_of_the_last_steps(session, small):
    text = session.prof("top", small).stdout
    assert "\x1b" not in text and "ms/step asleep in read_shard" in text
    rows = [line.split() for line in text[text.index("RANK") :].splitlines()[1:]]
    assert [row[0] for row in rows] == ["0", "1", "*2", "3"]
    for row, rank in zip(rows, session.report(small, "--steps", "44:60")["ranks"]):
        assert row[1] == "60" and float(row[2]) == pytest.approx(rank["step_ms"]["mean"], abs=0.51)
        phases = [float(cell.replace("-", "0")) for cell in row[4:12]]
        assert phases == pytest.approx(list(rank["phases_ms"].values()), abs=0.051)
        busy = 1 - (rank["gpu"]["idle_ms"] + rank["gpu"]["peer_wait_ms"]) / rank["gpu"]["span_ms"]
        assert float(row[12].rstrip("%")) == pytest.approx(100 * busy, abs=0.51)
    assert len(session.prof("top", small, "--rank", "1").stdout.split("FUNCTION\n")[1].splitlines()) == 1
    assert "there is no run" in session.prof("top", code=1).stderr


def test_it_fits_every_size(terminal, small):
    terminal.enter(f"prof top {small}")
    terminal.shows("SLOW since step 30")
    for width, height, sign in [
        (200, 50, r"DATA +FWD.*GPU MEM(.|\n)*q quit\n\Z"),
        (80, 24, r"PHASES +GPU +MEMORY +FUNCTION\n(.*\n){4}▆ data(.|\n)*q quit\n\Z"),
        (40, 8, r"\Atrain.py.*…\nSLOW.*\n(.*\n)?RANK +STEP +TIME +FUNCTION\n(.|\n)*q quit.*\n\Z"),
        (12, 2, r"\Atrai.*…\n +\*2 +60.*\n\Z"),
        (1, 1, r"\A…\n\Z"),
        (120, 24, r"\Atrain.py  finished, 60 steps(.|\n)*q quit\n\Z"),
    ]:
        terminal.ask("resize-window", "-x", width, "-y", height)
        terminal.shows(sign)
    assert terminal.ranks() == [0, 1, 2, 3]


def test_of_1024_ranks_the_slow_one_comes_first_and_all_can_be_reached(terminal, large):
    terminal.enter(f"prof top {large}")
    shown = int(terminal.shows(r"rows 1-(\d+) of 1024")[1])
    assert terminal.ranks()[:3] == [701, 0, 1]
    terminal.press("s", "Down", "F2", "j", "NPage")
    terminal.shows(f"rows {shown + 3}-")
    assert terminal.ranks() == list(range(shown + 2, 2 * shown + 2))
    terminal.press("End", "Down")
    terminal.shows("-1024 of 1024")
    assert terminal.ranks()[-1] == 1023
    terminal.press("Home", "Up")
    terminal.shows("rows 1-")


def test_it_follows_a_large_run_without_reading_it_again_or_forking(session, terminal):
    start_job(session, RANK=1024, WORLD_SIZE=1025, LIBPROF_RUN="late")
    session.report_when(has_stepped(), "the job", "late")
    large = generate(session.folder / "large", ranks=1024, absent=1, steps=25, layers=1, start=int(time.time()))
    terminal.enter(f"prof top {large} late --rank 1024")

    def step():
        return int(terminal.shows(r"^ *\*?1024 +\S+ +(\d+) ")[1])

    first = step()
    for segment in large.glob("*/*/summary-*"):
        segment.write_bytes(bytes(segment.stat().st_size))
    for _ in range(2):
        first = wait_for(lambda before=first: step() > before and step(), "a later step")
    assert "1,025 ranks on 129 hosts" in terminal.text()
    assert not any(path.read_text() for path in Path(f"/proc/{terminal.top_pid()}/task").glob("*/children"))
    (session.folder / "stop").touch()
    (session.folder / "die").touch()
    terminal.shows(r"DIED in step \d+\. Rank 1024")


@pytest.mark.parametrize("ending", ["q", "C-c", signal.SIGTERM, signal.SIGSEGV], ids=str)
def test_the_terminal_is_given_back(terminal, small, ending):
    terminal.enter(f"ulimit -c 0; prof top {small}")
    terminal.shows("SLOW")
    assert terminal.modes() != terminal.usual_modes
    if isinstance(ending, str):
        terminal.press(ending)
    else:
        os.kill(terminal.top_pid(), ending)
    assert terminal.is_given_back()
    terminal.enter("echo code $?")
    terminal.shows(f"code {128 + ending if isinstance(ending, int) else 0 if ending == 'q' else 130}$")
    assert "SLOW" not in terminal.text()


def test_the_terminal_is_given_back_after_an_error(terminal, small):
    terminal.enter(f"(ulimit -n 4; exec prof top {small})")
    terminal.shows("prof: .*Too many open files")
    assert terminal.is_given_back()


def test_it_can_be_suspended(terminal, small):
    terminal.enter(f"prof top {small}")
    terminal.shows("SLOW")
    taken = terminal.modes()
    for _ in range(2):
        terminal.press("C-z")
        assert terminal.is_given_back()
        terminal.shows(r"ready> *\n+\Z")
        terminal.enter("fg")
        terminal.shows("SLOW")
        assert terminal.modes() == taken
    terminal.press("q")
    assert terminal.is_given_back()


def test_it_ends_with_its_terminal(session, terminal, small):
    terminal.enter(f"trap '' HUP; prof top {small}")
    terminal.shows("SLOW")
    status = Path(f"/proc/{terminal.top_pid()}/cmdline")
    terminal.ask("new-window", "sleep", "600")
    terminal.ask("kill-window", "-t", ":0")
    wait_for(lambda: subprocess.run(["grep", "-qs", "top", status]).returncode, "its end")


@pytest.mark.parametrize("variable, has_color", [("", True), ("NO_COLOR=1", False)])
def test_no_color(terminal, small, variable, has_color):
    terminal.enter(f"{variable} prof top {small}")
    terminal.shows("q quit")
    terminal.shows("▆▆▆" if has_color else r"\*2 .* dddd+f+b+o?c?w+")
    assert ("\x1b[" in terminal.text("-e")) == has_color


def test_hostile_names_stay_text(session, terminal):
    name = "漢字\x1b[2J\x1b]2;FORGED\x07\r\nFORGED\u202e" + "字" * 200
    script = session.script(
        JOB.replace(
            "    stuck()\n",
            f"    stuck.__code__ = stuck.__code__.replace(co_name={name!r}, co_qualname={name!r})\n    stuck()\n",
        ),
        os.fsdecode(b"\x1b[31m\xff.py"),
    )
    (session.folder / "stop").touch()
    session.start(python("3.12"), script)
    terminal.enter("NO_COLOR=1 prof top")
    terminal.shows(re.escape(r"漢字\x1b[2J\x1b]2;FORGED\x07\x0d\x0aFORGED\u202e字") + "字*…$")
    assert terminal.text().startswith("\\x1b[31m\ufffd.py  running")
    assert "\x1b" not in terminal.text("-e") and terminal.state("pane_title") != ["FORGED"]


def test_its_memory_stays_flat(session, terminal):
    start_job(session)
    terminal.enter("prof top")
    terminal.shows("running, step")
    pid = terminal.top_pid()

    def heap_after(frames):
        """Each key draws a frame."""
        terminal.ask("send-keys", "-N", frames, "j")
        step = terminal.shows(r"step (\d+)")[1]
        wait_for(lambda: terminal.shows(r"step (\d+)")[1] != step, "the next step")
        return int(re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])

    before = heap_after(100)
    assert heap_after(4000) < before + 1024


@pytest.mark.long
@pytest.mark.alone
def test_a_real_hang_shows_as_it_arises(session, terminal):
    terminal.enter("prof top")
    session.start(*torchrun(2, WORKLOADS / "fsdp.py", "--fault", "hang", "--timeout", 300), env=DEFAULT_HANG)
    terminal.shows(r"^\d\d:\d\d:\d\d HUNG in step 10.*Rank 1 never entered the all_gather")
    terminal.shows(r"^ +\*1 +10 .*planted_hang \(fsdp.py")
    terminal.shows(r"^ +0 +10 .*Network.forward \(fsdp.py:\d+\), wait")


@pytest.mark.long
@pytest.mark.alone
def test_ddps_wait_is_shown_as_collectives_in_every_frame(session, terminal):
    terminal.ask("resize-window", "-x", 200, "-y", 24)
    terminal.enter("prof top")
    fault = ["--fault", "slow-loader", "--fault-ms", 200, "--fault-step", 0]
    session.start(*torchrun(2, WORKLOADS / "fsdp.py", "--wrap", "ddp", "--steps", 10_000, *fault))
    terminal.shows(r"SLOW")

    def step_of_a_sound_frame():
        row = terminal.shows(r"^ +0 +(\d+) .*▆ +(.*)")
        _, _, backward, _, collectives = (float(cell.replace("-", "0")) for cell in row[2].split()[:5])
        assert backward < collectives / 2, row.string
        return int(row[1])

    wait_for(lambda: step_of_a_sound_frame() > 80, "step 80")


@pytest.mark.long
def test_a_run_in_s3_is_followed_and_its_page_names_its_address(session, terminal):
    (session.folder / "s3").mkdir()
    with S3(session.folder / "s3") as server:
        # Jobs with one address and one name would share a collector, even across servers.
        url = f"{server.url}/{os.getpid()}"
        env = {**server.env, "LIBPROF_DIR": url}
        start_job(session, **env, LIBPROF_RUN="remote", LIBPROF_SPOOL=session.folder / "spool")
        (session.folder / "env").write_text("".join(f"export {k}={shlex.quote(str(v))}\n" for k, v in env.items()))
        terminal.enter(f". ./env; {BUILD}/prof top")
        terminal.shows(f"running.*{url}/remote")
        terminal.shows(r"^ +0 +[1-9]\d* ")
        (session.folder / "stop").touch()
        (session.folder / "die").touch()
        terminal.shows("DIED in step")
        terminal.press("q")
        page = session.prof("report", "--html", "-", env=env).stdout
        assert re.findall(r'"run_arguments":" (.*?)"', page) == [f"{url}/remote"]
