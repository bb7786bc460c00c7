"""What the fork server has imported by the time a benchmark's module is."""

import subprocess
import sys

import pytest

from kernelwatch.config import load_config
from kernelwatch.runner.context import open_run
from kernelwatch.runner.execute.preloading import modules_to_preload
from kernelwatch.runner.options import RunOptions
from kernelwatch.runner.plan.sources import source_alone
from support.projects import Project

FOR_BACKWARD = "torch.fx.experimental.symbolic_shapes"
BENCHMARK = """
import sys

LOADED = sum(name in sys.modules for name in ("torch", {module!r}))

def track_loaded():
    return LOADED

def unused(x):
    {statements}
"""


@pytest.mark.parametrize(
    ("statements", "settings", "loaded"),
    [
        ("x.backward()", {}, 0),
        ("import torch", {}, 1),
        ("import torch; x.backward()", {}, 2),
        ("import torch; torch.autograd.grad(x, x)", {}, 2),
        ("import torch; x.backward()", {"preload": []}, 0),
    ],
)
def test_only_what_the_benchmarks_need_is_preloaded(tmp_path, statements, settings, loaded):
    project = Project(tmp_path, **settings)
    text = BENCHMARK.format(module=FOR_BACKWARD, statements=statements)
    project.pull_request({"benchmarks/b.py": text}, {})
    run = project.continuous("main", "HEAD", "--quick", cold=True)
    assert run.cases["b.track_loaded"]["head"]["value"] == loaded


def test_a_script_has_torch_preloaded_since_its_driver_imports_it(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELWATCH_CACHE_DIR", str(tmp_path / "cache"))
    project = Project(tmp_path, scripts=["bench.py"])
    project.commit({"bench.py": "print(1)"})
    with open_run(load_config(project.root / "asv.conf.json"), RunOptions()) as run:
        assert modules_to_preload(source_alone(run, None)) == ["torch", "triton"]


def test_the_backward_passs_import_never_asks_for_a_gpu():
    """Even asking would leave forked workers unable to use CUDA."""
    script = f"""
import os, torch
torch.cuda.is_available = torch.cuda._lazy_init = lambda: os._exit(3)
import {FOR_BACKWARD}
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


LIBRARY_USER = """
import os, sys

{first}
import einops

def track_imported_by_the_server():
    return einops.PID != os.getpid()

def track_mode():
    return einops.MODE
"""


def with_library(tmp_path, base="", head="", library=""):
    """`einops` here is a stand-in, which notes who imported it and what it read."""
    (tmp_path / "site").mkdir()
    facts = "import os\nPID, MODE = os.getpid(), int(os.environ.get('MODE', 1))\n"
    (tmp_path / "site" / "einops.py").write_text(facts + library)
    project = Project(tmp_path)
    project.environment["PYTHONPATH"] = str(tmp_path / "site")
    benchmark = {"benchmarks/b.py": LIBRARY_USER.format(first="import sample")}
    project.pull_request({**benchmark, "sample/__init__.py": base}, {"sample/__init__.py": head})
    cases = project.continuous("main", "HEAD", "--quick").cases.values()
    return [(case["base"]["value"], case["head"]["value"]) for case in cases]


def test_a_slow_library_is_imported_once_for_all_workers(tmp_path):
    assert with_library(tmp_path) == [(1, 1), (1, 1)]


def test_a_library_still_sees_the_variable_that_one_side_sets_before_importing_it(tmp_path):
    sets_mode = "import os; os.environ.setdefault('MODE', '2')"
    assert with_library(tmp_path, base=sets_mode) == [(0, 0), (2, 1)]


def test_a_library_that_looks_for_the_project_is_left_to_each_worker(tmp_path):
    looks = "import importlib.util; MODE = 3 if importlib.util.find_spec('sample') else 4"
    assert with_library(tmp_path, library=looks) == [(0, 0), (3, 3)]


def test_a_worker_that_replaces_a_tests_finds_its_libraries_imported(tmp_path):
    (tmp_path / "site").mkdir()
    log = tmp_path / "imports.log"
    (tmp_path / "site" / "einops.py").write_text(f"open({str(log)!r}, 'a').write('x')")
    project = Project(tmp_path, workers=1)
    project.environment["PYTHONPATH"] = str(tmp_path / "site")
    dying = "".join(f"def test_{n}(): os._exit(1)\n" for n in range(3))
    tests = {"tests/test_it.py": f"import einops, os\n{dying}def test_it(): pass\n"}
    project.pull_request({**tests, "lib.py": "def f(): return 1"}, {"lib.py": "def f(): return 2"})
    run = project.continuous("--tests", "tests", "--quick")
    assert (run.comparison["tests"]["ran"], log.read_text()) == (4, "xxx")  # each side, the server


def test_only_a_scripts_first_run_imports_its_libraries_itself(tmp_path):
    (tmp_path / "site").mkdir()
    log = tmp_path / "imports.log"
    (tmp_path / "site" / "einops.py").write_text(f"open({str(log)!r}, 'a').write('x')")
    project = Project(tmp_path)
    project.environment["PYTHONPATH"] = str(tmp_path / "site")
    script = "import einops, lib, triton.testing\ntriton.testing.do_bench(lib.f)\n"
    files = {"bench.py": script, "lib.py": "def f(): return 1"}
    project.pull_request(files, {"lib.py": "def f(): return 1  # Why."})
    run = project.continuous("--script", "bench.py", "--quick")
    assert (len(run.cases), log.read_text()) == (1, "xx")  # and the server
