"""What a case leaves in its worker never reaches the next case."""

import pytest

from support.projects import Project

BENCHMARKS = """
import os, sys, threading, time
import sample

def a_neighbour():
    print("working")
    time.sleep(0.05)
    return sample.SIZE * (0 if sample.FAST else 1) * threading.active_count()

def track_1_closes_stdout():
    sys.stdout.close()
    return 1

def track_2_neighbour(): return a_neighbour()

def track_3_sets_a_global():
    sample.FAST = True
    return 1

def track_4_neighbour(): return a_neighbour()

def track_5_starts_a_thread():
    started = threading.Event()
    threading.Thread(target=lambda: (started.set(), time.sleep(600)), daemon=True).start()
    started.wait()
    return 1

def track_6_neighbour(): return a_neighbour()

def track_7_extensions_folder():
    folder = os.environ["TORCH_EXTENSIONS_DIR"]
    os.makedirs(os.path.join(folder, str(sample.SIZE)), exist_ok=True)
    return len(os.listdir(folder))
"""


@pytest.fixture(scope="module")
def values(tmp_path_factory):
    base = {"sample.py": "SIZE, FAST = 10, False", "benchmarks/b.py": BENCHMARKS}
    project = Project(tmp_path_factory.mktemp("leftovers"))
    run = project.pull_request(base, {"sample.py": "SIZE, FAST = 20, False"}).continuous("--quick")
    return {name: (c["base"]["value"], c["head"]["value"]) for name, c in run.cases.items()}


@pytest.mark.parametrize("number", [2, 4, 6])
def test_a_closed_stream_a_changed_global_or_a_thread_retires_the_worker(values, number):
    assert values[f"b.track_{number}_neighbour"] == (10, 20)


def test_each_revision_builds_its_torch_extensions_in_a_folder_of_its_own(values):
    assert values["b.track_7_extensions_folder"] == (1, 1)
