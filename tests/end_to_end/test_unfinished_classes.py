"""A KernelBenchmark with a misspelt method is abstract, and must not vanish without a word."""

import pytest

from support.projects import Project

BASES = """
from kernelwatch import KernelBenchmark

class Shared(KernelBenchmark):
    def inputs(self): return (1,)

class _Spare(KernelBenchmark):
    pass
"""
CASES = """
from kernelwatch import KernelBenchmark
from .bases import Shared

class Whole(Shared):
    def call(self, x): return x

class Misspelt(KernelBenchmark):
    def input(self): return (1,)
    def call(self, x): return x
"""
MESSAGE = "cases.Misspelt is not measured, because it has no `inputs` method."


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    files = {"benchmarks/bases.py": BASES, "benchmarks/cases.py": CASES}
    return Project(tmp_path_factory.mktemp("unfinished")).pull_request(files, {})


def test_the_report_warns_of_it_and_of_no_base_class(project):
    run = project.continuous("main", "HEAD", "--quick")
    warnings = [warning["message"] for warning in run.comparison["warnings"]]
    assert [message for message in warnings if "not measured" in message] == [MESSAGE]
    assert (run.status, list(run.cases)) == (0, ["cases.Whole.track_time"])


def test_selecting_it_says_why_nothing_matches(project):
    run = project.run("table", "-b", "Misspelt")
    assert run.status == 2 and MESSAGE in " ".join(run.stderr.split())
