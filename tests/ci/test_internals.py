import sys
from types import SimpleNamespace

import pytest

from kernelwatch.errors import UserError
from kernelwatch.internals import refuse_old_libraries
from support.projects import Project


@pytest.mark.parametrize(
    ("name", "oldest", "too_old"),
    [
        ("torch", "2.6.0a0+df5bbc0", "2.5.1+cu124"),
        ("torch", "2.10.0", "1.13.1"),
        ("triton", "3.2.0", "3.1.0"),
    ],
)
def test_only_versions_before_the_oldest_are_refused(monkeypatch, name, oldest, too_old):
    monkeypatch.setitem(sys.modules, name, SimpleNamespace(__version__=oldest))
    refuse_old_libraries()
    sys.modules[name].__version__ = too_old
    with pytest.raises(UserError, match=f"needs {name} "):
        refuse_old_libraries()


def test_a_benchmark_that_imports_an_old_torch_ends_the_run_with_a_message(tmp_path):
    (tmp_path / "torch.py").write_text("__version__ = '2.5.1'")
    benchmark = "def track_it():\n    import torch\n    return 1"
    project = Project(tmp_path, preload=[]).pull_request({"benchmarks/b.py": benchmark}, {})
    folders = [str(tmp_path), project.environment.get("PYTHONPATH")]
    project.environment["PYTHONPATH"] = ":".join(filter(None, folders))
    run = project.continuous("main", "HEAD", "--quick")
    said = " ".join((run.stdout + run.stderr).split())
    assert run.status == 2
    assert "needs torch 2.6 or later" in said and "has 2.5.1" in said
