"""The other folders' tests, on the wheel's binaries for aarch64, in a whole emulated machine. That is some twenty
times slower, so they are a choice."""

import pytest
from emulation import boot, pytest_in_guest

pytestmark = [pytest.mark.long, pytest.mark.timeout(1800)]

# With SVE, SME, BTI and signed return addresses, and a timer as fast as that of NVIDIA's Grace.
NEW = "max,pauth-impdef=on,sve-max-vq=2,cntfrq=1000000000"
# With none of these, and a slow timer.
OLD = "neoverse-n1,cntfrq=25000000"


def named(file, *tests):
    return [f"tests/e2e/{file}.py::test_{test}" for test in tests]


CLOCK = [
    *named("aarch64/inside_machine", "it_is_aarch64_with_large_pages_and_the_timer_is_used"),
    *named("recording/test_python", "recorded_time_agrees_with_the_system_clock"),
]


def test_counts_deaths_and_harm(session):
    death = "a_death_keeps_the_last_call_the_open_frames_and_the_cause"
    tests = [
        *CLOCK,
        *named("recording/test_python", "call_counts_are_exact"),
        *named("recording/test_survival", f"{death}[3.11-SIGSEGV]", f"{death}[3.12-SIGKILL]"),
        *named("recording/test_survival", "a_few_kills_at_random_moments"),
        *named("recording/test_native", "the_stack_of_a_blocked_thread"),
        *named("attach/test_attach", "calls_and_the_frames_that_were_already_there[3.11-cold]"),
        *named(
            "unharmed/test_unharmed_hosts",
            "closing_every_descriptor[3.11]",
            "exec_and_chdir[3.12]",
            "daemonising[3.11]",
            "no_warning_at_fork[-3.12]",
            "the_job_has_no_child_and_no_signal_from_us[3.12]",
            "recursing_deep_with_no_descriptor_left",
        ),
        *named(
            "unharmed/test_unharmed_interpreter",
            "shutdown_with_daemon_threads_and_finalizers[3.12]",
            "exceptions_that_are_pending_across_hooks[3.11]",
        ),
    ]
    assert " passed" in boot(session, pytest_in_guest(*tests), OLD)


def test_cold_attaches_and_torch(session):
    tests = [
        *CLOCK,
        *named(
            "attach/test_attach",
            "calls_and_the_frames_that_were_already_there[3.12-cold]",
            "a_sleep_that_a_cold_attach_interrupts_does_not_start_over",
            "cold_attaches_to_busy_targets[0]",
        ),
        *named("recording/test_native", "the_stack_of_a_blocked_thread"),
        *named("aarch64/inside_machine", "torch_tells_of_its_operators_and_tensors"),
    ]
    assert " passed" in boot(session, pytest_in_guest(*tests), NEW, ["aarch64-torch"])
