"""The version that a script gets when it asks for that of a project which is not installed."""

from importlib.metadata import distributions

import pytest

from kernelwatch.suites.script.calls import Script
from kernelwatch.suites.script.tree import ScriptTree
from kernelwatch.suites.source import declared_versions
from kernelwatch.worker.protocol import ImportRules

PLAIN = '[project]\nname = "my-kernels"\nversion = "1.2"\n'


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": PLAIN},
        {"pyproject.toml": PLAIN.replace("\nname", '\nkeywords = ["gpu"]\nname')},
        {"pyproject.toml": "\ufeff" + PLAIN.replace("\n", "  # é\r\n")},
        {"pyproject.toml": "project = {version = '1.2', name = 'my-kernels'}"},
        {"pyproject.toml": PLAIN.replace("version", "#"), "version.txt": "\ufeff1.2\r\n"},
    ],
    ids=["plain", "after a list", "from Windows", "inline", "in a file of its own"],
)
def test_it_is_the_declared_one_under_every_name(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).write_bytes(text.encode())
    rules = ImportRules([], "", "", [], str(tmp_path), declared_versions(tmp_path, ["toy"]))
    site = ScriptTree(Script("", "", "", path="b.py"), rules, tmp_path)._stand_in_metadata()
    for name in ("toy", "my-kernels"):
        assert [each.version for each in distributions(name=name, path=[str(site)])] == ["1.2"]


@pytest.mark.parametrize(
    "content", [b"", b"[project", b"project = 3", b"\xff\xfe", b"a=" + b"[" * 9999], ids=range(5)
)
def test_a_file_that_declares_none_gives_zero(tmp_path, content):
    (tmp_path / "pyproject.toml").write_bytes(content)
    assert declared_versions(tmp_path, ["toy"]) == {"toy": "0.0.0"}
