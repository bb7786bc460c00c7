"""Which of a script's calls is there only for comparison, when no folder says so."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from kernelwatch.runner.decide import edited
from kernelwatch.suites.edits.observed import Observed
from kernelwatch.tracing.trace import Lines, Trace


@pytest.mark.parametrize(
    ("ours", "other", "text", "size", "norm", "is_baseline"),
    [
        ("kernel.py", "naive.py", "import math, torch", 8, 1.05, True),
        ("lib/ops.py", "naive.py", "import torch", 8, 1.05, True),
        ("kernel.py", "naive.py", "import torch", 9, 1, False),
        ("kernel.py", "naive.py", "import torch", 8, 2, False),
        ("kernel.py", "naive.py", "import torch\nfrom cutlass import cute", 8, 1, False),
        ("kernel.py", "naive.py", "import torch, cutlass", 8, 1, False),
        ("kernel.py", "naive.py", "import torch\ntorch.ops.mine.add", 8, 1, False),
        ("kernel.py", "lib/naive.py", "import torch", 8, 1, False),
        ("kernel.py", "b.py", "import torch", 8, 1, False),
        ("plain.py", "naive.py", "import torch", 8, 1, False),
    ],
)
def test_plain_torch_is_a_baseline_only_beside_a_call_that_shows_the_project(
    tmp_path, monkeypatch, ours, other, text, size, norm, is_baseline
):
    def state(file, size, norm):
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_text(text)
        trace = Trace(called=Lines({"b.py": 2, file: 2}))
        trace = replace(trace, compiled=Lines({file: 4})) if file == "kernel.py" else trace
        seen = Observed([(tmp_path, trace)], "b.py", packages=["lib"], has_inputs=True)
        checked = SimpleNamespace(outputs=[{"output": SimpleNamespace(norms=[norm])}])
        first = SimpleNamespace(inputs={"x": f"float32[{size}]"}, seen=checked)
        side = SimpleNamespace(first=first)
        plan = SimpleNamespace(script="b.py")
        return SimpleNamespace(plan=plan, sides=[side], is_peer=False, seen=seen)

    monkeypatch.setattr(edited, "_observed", lambda state: state.seen)
    found = edited._with_baselines([state(ours, 8, 1), state(other, size, norm)])
    assert [each.is_baseline for each in found] == [False, is_baseline]
