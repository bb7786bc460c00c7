"""A fault costs one case, and adding or renaming a kernel hides nothing."""

import pytest

from support.projects import Project

FAULTS = """
import ctypes
import os
import signal
import sys
import time

def hang():
    time.sleep(600)

def crash_leaving_a_child():
    if os.fork() == 0:
        time.sleep(600)
    os.abort()

FAULTS = {
    "raises": lambda: 1 / 0,
    "segfault": lambda: ctypes.string_at(0),
    "hang": hang,
    "exit": lambda: sys.exit(0),
    "hard exit": lambda: os._exit(3),
    "memory": lambda: bytearray(1 << 60),
    "killed": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "orphan": crash_leaving_a_child,
    "nan": lambda: float("nan"),
    "infinite": lambda: float("inf"),
    "nothing": lambda: None,
}
"""
BASE = {
    "faults.py": FAULTS,
    "sample.py": """
        HEAD = False
        def size(): return 10
        def old_name(): return 10
        def mended(): raise OSError("was broken")
    """,
    "benchmarks/faulty.py": """
        import faults, sample

        class Fault:
            params = list(faults.FAULTS)
            timeout = 5

            def track_it(self, name):
                return faults.FAULTS[name]() if sample.HEAD else 1

        class Untidy:
            def teardown(self):
                assert not sample.HEAD, "bad teardown"

            def track_it(self):
                return 1

        def track_neighbour(): return sample.size()
        def track_always_broken(): raise KeyError("old news")
        def track_mended(): return sample.mended()
    """,
    "benchmarks/kernels.py": """
        from sample import old_name, size
        def track_neighbour(): return size()
        def track_renamed(): return old_name()
        def track_dropped(): return 1
    """,
    "benchmarks/edited.py": "def track_spoilt(): return 1\ndef track_reworded(): return 1",
    "benchmarks/syntax.py": "def track_lost(): return 1",
    "benchmarks/crashing.py": "def track_lost(): return 1",
    "benchmarks/never_imported.py": "import no_such_module",
}
HEAD = {
    "sample.py": """
        HEAD = True
        def size(): return 12
        def new_name(): return 15
        def new_kernel(): return 1
        def mended(): return 1
    """,
    "benchmarks/kernels.py": """
        from sample import new_kernel, new_name, size
        def track_neighbour(): return size()
        def track_renamed(): return new_name()
        def track_new(): return new_kernel()
    """,
    "benchmarks/edited.py": "def track_spoilt(): return oops\ndef track_reworded(): return 2 - 1",
    "benchmarks/syntax.py": "def track_lost(: return 1",
    "benchmarks/crashing.py": "import os\nos.abort()",
    "benchmarks/born_broken.py": "raise RuntimeError('never worked')",
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("faults")).pull_request(BASE, HEAD)


@pytest.fixture(scope="module")
def run(project):
    return project.continuous("main", "HEAD")


@pytest.mark.parametrize(
    ("fault", "reason", "details"),
    [
        ("raises", "ZeroDivisionError: division by zero", "faults.py"),
        ("segfault", "killed by SIGSEGV", "faults.py"),
        ("hang", "Timed out after 5 s", "in hang"),
        ("exit", "SystemExit: 0", "faults.py"),
        ("hard exit", "exited with status 3", ""),
        ("memory", "MemoryError", "faults.py"),
        ("killed", "killed by SIGKILL", ""),
        ("orphan", "killed by SIGABRT", "crash_leaving_a_child"),
        ("nan", "The result is nan", ""),
        ("infinite", "The result is inf", ""),
        ("nothing", "must return a number", ""),
    ],
)
def test_a_fault_on_head_is_broken_with_its_cause(run, fault, reason, details):
    case = run.cases[f"faulty.Fault.track_it('{fault}')"]
    assert (case["verdict"], case["preexisting"], case["base"]["value"]) == ("broken", False, 1)
    assert reason in case["reason"] and details in (case["head"]["failure"]["details"] or "")


def test_every_other_case_gets_its_own_verdict(run):
    assert {label: v for label, v in run.verdicts.items() if "Fault" not in label} == {
        "born_broken": "broken",
        "crashing.track_lost": "broken",
        "edited.track_reworded": "unchanged",
        "edited.track_spoilt": "broken",
        "faulty.Untidy.track_it": "broken",
        "faulty.track_always_broken": "broken",
        "faulty.track_mended": "fixed",
        "faulty.track_neighbour": "slower",
        "kernels.track_dropped": "removed",
        "kernels.track_neighbour": "slower",
        "kernels.track_new": "added",
        "kernels.track_renamed": "slower",
        "never_imported": "broken",
        "syntax.track_lost": "broken",
    }
    assert run.status == 1


def test_only_what_fails_under_bases_own_benchmarks_is_preexisting(run):
    old = {label for label, case in run.cases.items() if case["preexisting"]}
    assert old == {"faulty.track_always_broken", "never_imported"}


def test_a_case_whose_benchmark_differs_is_marked_as_edited(run):
    edited = {label for label, case in run.cases.items() if case["edited"]}
    assert edited >= {"edited.track_reworded", "kernels.track_neighbour", "kernels.track_renamed"}
    assert not edited & {"faulty.track_neighbour", "faulty.track_mended"}


def test_a_preexisting_fault_does_not_block(project):
    run = project.continuous("main", "HEAD", "-b", "always_broken", "-b", "reworded")
    assert run.status == 0 and len(run.cases) == 2


def test_a_run_that_measures_nothing_is_not_a_pass(project):
    run = project.continuous("main", "HEAD", "-b", "always_broken")
    assert run.status == 2 and "Nothing was measured" in run.stdout
