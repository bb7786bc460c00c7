"""What the fork server has imported by the time a benchmark's module is."""

import subprocess
import sys

import pytest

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
    run = project.continuous("main", "HEAD", "--quick")
    assert run.cases["b.track_loaded"]["head"]["value"] == loaded


def test_the_backward_passs_import_never_asks_for_a_gpu():
    """Even asking would leave forked workers unable to use CUDA."""
    script = f"""
import os, torch
torch.cuda.is_available = torch.cuda._lazy_init = lambda: os._exit(3)
import {FOR_BACKWARD}
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
