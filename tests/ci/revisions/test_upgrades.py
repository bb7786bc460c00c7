import sys
import zipfile

import pytest

from kernelwatch.errors import UserError
from kernelwatch.reach.pins import moved_pins, requirements_for, unmeasured_pin
from kernelwatch.revisions.interpreters import describe_python
from kernelwatch.revisions.upgrades import python_with
from support.projects import Project


def wheel(folder, name, version, cost):
    folder.mkdir(exist_ok=True)
    path, info = folder / f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(f"{name}/__init__.py", f"__version__ = {version!r}\nCOST = {cost}\n")
        archive.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        )
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{info}/RECORD", "")
    return path


@pytest.fixture
def index(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELWATCH_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "wheels"))
    return tmp_path / "wheels"


def test_a_moved_pin_is_measured_under_each_sides_version(tmp_path, index):
    wheel(index, "triton", "90.1", 10)
    wheel(index, "triton", "90.2", 20)
    ours = describe_python.__wrapped__(sys.executable)
    benchmark = "def track_cost():\n    import triton\n    return triton.COST\n"
    project = Project(tmp_path, paths={"sample/*": ["nothing"]}, preload=["triton"]).pull_request(
        {"benchmarks/b.py": benchmark, "requirements.txt": "triton==90.1\n"},
        {"requirements.txt": "triton==90.2\n"},
    )
    run = project.continuous("--base-with", "@pins", "--head-with", "@pins")
    case = run.cases["b.track_cost"]
    assert (run.status, case["base"]["value"], case["head"]["value"]) == (1, 10, 20)
    assert run.comparison["unmeasured"] == []
    assert run.comparison["head"]["label"] == "working tree with triton==90.2"
    assert case["reproduce"].endswith("--base-with triton==90.1 --head-with triton==90.2")
    assert describe_python.__wrapped__(sys.executable) == ours


def test_a_failed_install_is_the_reports_error(tmp_path, index):
    project = Project(tmp_path)
    project.commit()
    run = project.continuous("--head-with", "triton==91")
    assert run.status == 2
    assert "pip could not install triton==91" in run.comparison["error"]
    assert "No matching distribution" in run.stderr


def test_a_watch_takes_no_packages(tmp_path):
    run = Project(tmp_path).continuous("--watch", "--head-with", "triton==91")
    assert (run.status, "under this interpreter" in run.stderr) == (2, True)


def test_a_wheel_is_installed_again_only_when_it_changes(index):
    said = []
    first, again = (
        python_with(sys.executable, [str(wheel_file)], said.append)
        for wheel_file in [wheel(index, "toy", "1.0", 1)] * 2
    )
    rebuilt = python_with(sys.executable, [str(wheel(index, "toy", "1.0", 2))], said.append)
    assert (first == again != rebuilt, len(said)) == (True, 2)


def test_a_version_that_the_path_hides_is_refused(tmp_path, index, monkeypatch):
    wheel(index, "toy", "2.0", 1)
    zipfile.ZipFile(wheel(index, "toy", "1.0", 1)).extractall(tmp_path / "mine")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "mine"))
    with pytest.raises(UserError, match=r"toy 2\.0 was installed, but Python finds 1\.0"):
        python_with(sys.executable, ["toy==2.0"], print)


@pytest.mark.parametrize(
    ("old", "new", "wanted"),
    [
        ("triton==3.5.1", "triton==3.9.0", ("triton==3.5.1", "triton==3.9.0")),
        ("triton==3.6.0", "triton==3.9.0+cu130", ("", "triton==3.9.0")),
        ("triton", "triton==3.9", ("", "triton==3.9")),
        ("triton>=3.2,<3.7", "triton>=3.2,<3.9", ("", "triton<3.9,>=3.2")),
        ("triton>=3.2", "triton>=3.8", ("", "triton>=3.8")),
        ("triton<3.5", "triton~=3.6.0", ("triton<3.5", "triton~=3.6.0")),
        ("triton<3.7", "triton", ("", "triton")),
        ("triton>=3.2", "triton>=3.5", None),
        ("triton==3.6.0", "triton==3.9.0.dev20260101", None),
        ("triton==3.6.0", "triton @ git+https://example.invalid/t@1234567", None),
        ("triton==3.6.0", "triton==3.6.0\nnumpy==2", None),
    ],
)
def test_only_a_move_that_an_index_can_serve_is_installed(old, new, wanted):
    moves = list(moved_pins("requirements.txt", old, new, {}))
    assert requirements_for(moves, ({"triton": "3.6.0"},) * 2).get("triton") == wanted


@pytest.mark.parametrize(
    ("head", "is_measured"), [("3.8.0", True), ("3.7.0", False), ("3.9.0", False)]
)
def test_a_range_is_measured_only_by_a_version_within_it(head, is_measured):
    ran = {"triton": "3.6.0"}, {"triton": head}
    assert (unmeasured_pin("f", "triton", {"<3.7"}, {">=3.8", "<3.9"}, ran) is None) == is_measured
