"""`run` and `find` with real fingerprints."""

import pytest

from end_to_end.test_fingerprints_on_gpu import BENCHMARKS, KERNELS
from support.projects import Project

pytestmark = pytest.mark.gpu

CASE = ("-b", "'slower'")


def test_only_the_ends_and_the_commit_that_changes_the_work_are_timed(tmp_path):
    project = Project(tmp_path, workers=2)
    first = project.commit({"sample.py": KERNELS.format(head=False), "benchmarks/b.py": BENCHMARKS})
    commits = [
        project.commit({"sample.py": f"{KERNELS.format(head=number >= 2)}\n# {number}"})
        for number in range(4)
    ]
    assert project.run("run", f"{commits[1]}^!", "--no-baselines", *CASE).status == 0

    found = project.run("find", f"{first}..main", "--factor", "1.05", *CASE)

    said = found.stdout + found.stderr
    assert found.status == 1 and f"against its parent: {commits[2][:8]}" in said, said
    assert said.count(" against ") == 3, said
    # The history has the first midpoint's.
    assert said.count("Taking the fingerprints of") == 1, said
