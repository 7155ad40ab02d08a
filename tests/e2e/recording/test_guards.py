"""Who may talk to the collector, and what a client that lies, stalls or floods can cost."""

import contextlib
import os
import random
import resource
import shutil
import struct
import tempfile
import threading
from pathlib import Path

import pytest
import wire
from harness import PROFD, calls, need_root, python
from isolation import complaints, container, start_collector, stopped, wait_until_listening
from wire import Client

OWNER, STRANGER = 61001, 61002

HONEST = """
    def work(): pass
    for _ in range(100_000):
        work()
    print("result")
"""


@pytest.fixture
def collector(session):
    collector = start_collector(session)
    yield collector
    assert collector.poll() is None


@pytest.fixture
def clients():
    """Connects clients that stay until the test ends, with descriptors enough for thousands."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    with contextlib.ExitStack() as stack:
        yield lambda collector: stack.enter_context(Client(collector.socket))
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def need_descriptors(count):
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < count:
        pytest.skip(f"needs a hard limit of {count} descriptors")


def expect_honest_job_is_whole(session, collector):
    variables = {"LIBPROF_SOCKET": collector.socket, "LIBPROF_RUN": "honest"}
    assert session.python(HONEST, interpreter=python("3.12"), env=variables).stderr == ""
    report = session.report_when(lambda report: report["state"] != "running", "the honest job", "honest")
    assert (report["state"], report["lost"], calls(report)["work"]) == ("finished", 0, 100_000)
    return report


def liars_report(session):
    return session.report_when(lambda report: report["state"] != "running", "the liar's end", "liar")


PLANTED = {
    "link": "mkdir -m 700 trap; ln -s $PWD/trap /tmp/libprof-0",
    "file": "mkdir trap; touch /tmp/libprof-0",
    "foreign-folder": f"mkdir -m 700 trap /tmp/libprof-0; chown {STRANGER} trap; mount --bind trap /tmp/libprof-0",
    "open-folder": "mkdir -m 777 trap /tmp/libprof-0; mount --bind trap /tmp/libprof-0",
}


@pytest.mark.parametrize("planted", PLANTED)
def test_what_is_planted_in_place_of_the_socket_folder_is_refused(session, planted):
    done = session.run(*container(session, PLANTED[planted]), python("3.12"), session.script(HONEST))
    (line,) = complaints(done.stderr)
    assert "/tmp/libprof-0" in line and "not private" in line
    assert done.stdout == "result\n"
    assert not list((session.folder / "trap").iterdir()) and not session.runs.exists()


def test_the_socket_folder_is_private_whatever_the_umask(session):
    source = "import os; print(oct(os.lstat('/tmp/libprof-0').st_mode))"
    assert session.run(*container(session, "umask 0"), python("3.12"), "-c", source).stdout == "0o40700\n"


def connect_as(user, path):
    os.seteuid(user)
    try:
        return Client(path)
    finally:
        os.seteuid(0)


def test_the_socket_admits_only_its_own_user_and_root(session):
    need_root()
    # Other users cannot enter the test's own folder.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o777)
        socket = folder / "socket"
        command = [shutil.copy(PROFD, folder), "--socket", socket, "--dir", folder / "runs"]
        session.start(*command, preload=False, user=OWNER)
        wait_until_listening(socket)
        with pytest.raises(PermissionError):
            connect_as(STRANGER, socket)

        socket.chmod(0o777)
        for user in OWNER, 0, STRANGER:
            with connect_as(user, socket) as client:
                assert bool(client.say(wire.hello(run=b"%d" % user), wire.GOODBYE).answer()) == (user != STRANGER)
        assert sorted(os.listdir(folder / "runs")) == ["0", str(OWNER)]


def test_profd_does_not_listen_through_a_link(session):
    (session.folder / "link").symlink_to("elsewhere")
    assert "not a socket" in session.run(PROFD, "--socket", "link", preload=False, code=1).stderr
    assert not (session.folder / "elsewhere").exists()


LIES = {
    "noise": wire.framed(random.Random(0).randbytes(1000)),
    "past-the-limit": struct.pack("<I", wire.MESSAGE_LIMIT + 1),
    "second-hello": wire.hello(),
    "ring": wire.batch([wire.EXIT], ring=4096),
    "count": wire.batch([wire.EXIT], count=1000),
    "depth": wire.batch([wire.ENTER_FIRST_NAME] * 5000),
    "name-offset": wire.names(wire.name(2), offset=1 << 20),
    "name-id": wire.names(wire.name((1 << 22) - 1), offset=len(wire.name())),
    "name-length": wire.names(struct.pack("<I", 1 << 20), offset=len(wire.name())),
    "field-0-in-status": wire.framed(wire.field(4, wire.FIELD_ZERO)),
    "field-0-in-batch": wire.framed(wire.field(3, wire.field(1, 0) + wire.FIELD_ZERO)),
    "field-0-in-stack": wire.framed(wire.field(5, wire.field(1, b"") + wire.field(1, wire.FIELD_ZERO))),
    "field-0-in-name": wire.names(wire.framed(wire.field(1, 2) + wire.FIELD_ZERO), offset=len(wire.name())),
    "millions-of-parts": wire.framed(wire.field(5, wire.field(1, b"") * 8_000_000)),
}


@pytest.mark.parametrize("lie", LIES)
def test_a_client_that_lies_is_cut_off_and_keeps_what_it_sent_before(session, collector, clients, lie):
    liar = clients(collector).say(wire.hello(), wire.names(wire.name()), wire.some_calls(10), LIES[lie])
    assert b"recording has stopped" in liar.answer()
    report = liars_report(session)
    assert report["losses"] == {"malformed": 1}
    assert calls(report)["claimed"] == 10 + 4096 * (lie == "depth")
    expect_honest_job_is_whole(session, collector)


def test_a_message_of_just_the_limit_is_taken(session, collector, clients):
    largest = wire.framed(wire.field(15, bytes(wire.MESSAGE_LIMIT - 5)))
    assert len(largest) == 4 + wire.MESSAGE_LIMIT
    clients(collector).say(wire.hello(), largest, wire.names(wire.name()), wire.some_calls(1), wire.GOODBYE).answer()
    report = liars_report(session)
    assert (report["lost"], calls(report)) == (0, {"claimed": 1})


def test_a_first_message_that_is_no_proper_hello_makes_no_run(session, collector, clients):
    assert clients(collector).say(wire.some_calls(1)).answer() == b""
    assert clients(collector).say(wire.hello(script=bytes(1 << 20))).answer() == b""
    assert b"does not match" in clients(collector).say(wire.hello(protocol=99)).answer()
    assert not list(session.runs.iterdir())


def test_a_run_name_cannot_leave_the_directory(session, collector, clients):
    for run in b"../out", b"..", b"a/../../out":
        clients(collector).say(wire.hello(run=run), wire.GOODBYE).answer()
    assert len(list(session.runs.iterdir())) == 3
    assert sorted(os.listdir(session.folder)) == ["libprof-runs", "s"]


def test_shared_memory_that_lies_costs_only_its_own_tail(session, collector):
    # What each has, and then how many calls are rescued and whether the run counts something as malformed.
    cases = {
        "sound": ({}, 1, False),
        "unsealed": ({"sealed": False}, 0, False),
        "short": ({"size": wire.PAGE}, 0, False),
        "head": ({"head": 1 << 63}, 0, True),
        "block": ({"block": 1}, 0, True),
        "names": ({"name_bytes": 1 << 31}, 0, True),
    }
    for run, (layout, _, _) in cases.items():
        fd = wire.shared_memory(**layout)
        with Client(collector.socket) as client:
            client.say(wire.hello(run=run.encode()), fd=fd)
            session.report_when(lambda report: report["processes"], "the Hello", run)
            if run == "unsealed":
                os.ftruncate(fd, 0)
        os.close(fd)
    for run, (_, rescued, is_malformed) in cases.items():
        report = session.report_when(lambda report: report["state"] != "running", "the rescue", run)
        assert (calls(report).get("claimed", 0), "malformed" in report["losses"]) == (rescued, is_malformed), run
    expect_honest_job_is_whole(session, collector)


def test_rings_that_all_claim_one_block_are_read_no_further_than_real_ones_could_be(session, collector):
    with open(wire.shared_memory(rings=4096, head=1000 * wire.BLOCK_WORDS)) as memory, Client(collector.socket) as liar:
        liar.say(wire.hello(), fd=memory.fileno())
    assert 0 < liars_report(session)["events"] < 5000 * wire.BLOCK_WORDS
    expect_honest_job_is_whole(session, collector)


def test_clients_that_stall_in_the_middle_of_large_messages_take_bounded_memory(session, collector, clients):
    unfinished = struct.pack("<I", wire.MESSAGE_LIMIT) + bytes(wire.MESSAGE_LIMIT - 1)
    for number in range(1, 41):
        clients(collector).say(wire.hello(number, number) if number % 2 else b"", unfinished)
    assert expect_honest_job_is_whole(session, collector)["profiler"]["collector_peak_memory_bytes"] < 300 << 20


def test_mute_connections_do_not_keep_a_job_out(session, collector, clients):
    need_descriptors(10_000)
    for _ in range(9000):
        clients(collector)
    expect_honest_job_is_whole(session, collector)


def test_passed_descriptors_do_not_pile_up(collector, clients):
    client = clients(collector).say(wire.hello())
    with open(os.devnull) as file:
        for _ in range(2000):
            client.say(wire.some_calls(1), fd=file.fileno())
    assert client.say(wire.GOODBYE).answer()
    assert len(os.listdir(f"/proc/{collector.pid}/fd")) < 20


def test_a_flood_leaves_room_for_an_honest_job(session, collector, clients):
    flooder = clients(collector).say(wire.hello(), wire.names(wire.name()))
    flood, is_over = wire.some_calls(8000) * 30, threading.Event()

    def keep_flooding():
        while not is_over.is_set():
            flooder.say(flood)

    thread = threading.Thread(target=keep_flooding)
    thread.start()
    try:
        session.report_when(lambda report: report["events"], "the flood", "liar")
        assert expect_honest_job_is_whole(session, collector)["profiler"]["collector_peak_memory_bytes"] < 100 << 20
    finally:
        is_over.set()
        thread.join()


def test_a_new_program_may_say_hello_before_the_old_one_has_been_read(session, collector, clients):
    new, old = clients(collector), clients(collector).say(wire.hello(1, script=b"old.py"))
    session.report_when(lambda report: report["processes"], "the first Hello")
    with stopped(collector.pid):
        new.say(wire.hello(2, script=b"new.py"), wire.names(wire.name(text=b"later")), wire.some_calls(7), wire.GOODBYE)
        old.say(wire.names(wire.name()), wire.some_calls(5000)).close()
    new.answer()
    report = liars_report(session)
    assert (report["lost"], calls(report)) == (0, {"claimed": 5000, "later": 7})
    assert {p["script"]: p["ending"] for p in report["processes"]} == {"old.py": "exec", "new.py": "exit"}


@pytest.mark.long
def test_the_limit_on_processes_refuses_the_next_with_one_line(session, collector, clients):
    need_descriptors(10_000)
    crowd = [clients(collector).say(wire.hello(number, number)) for number in range(1, 4097)]
    session.report_when(lambda report: len(report["processes"]) == 4096, "the crowd")
    done = session.python(HONEST, interpreter=python("3.12"), env={"LIBPROF_SOCKET": collector.socket})
    (line,) = complaints(done.stderr)
    assert "already serves 4096 processes" in line and done.stdout == "result\n"

    crowd[0].say(wire.GOODBYE).answer()
    expect_honest_job_is_whole(session, collector)
