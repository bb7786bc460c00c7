"""A small project of computed values, in real workers."""

import pytest

from support.computed_suites import CAST_AND_GEMM
from support.projects import Project


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path).pull_request(CAST_AND_GEMM, {"casts.py": "SECONDS = 1.03"})


def test_only_doubtful_cases_get_more_processes_however_few_are_alive_at_once(project):
    project.configure(factor=1.01, workers=1)
    cases = project.continuous().cases.values()
    processes = [(c["verdict"], *(len(c[s]["samples"]) for s in ("base", "head"))) for c in cases]
    assert processes == [("slower", 8, 8), ("unchanged", 4, 4), ("unchanged", 4, 4)]


def test_doctor_runs_a_case_and_names_what_is_wrong(project):
    healthy = project.run("doctor")
    assert healthy.status == 0 and "b.track_cast ran on" in healthy.stdout
    project.write({"gemm.py": "import missing_dependency"})
    ill = project.run("doctor")
    assert ill.status == 2 and "missing_dependency" in ill.stdout
