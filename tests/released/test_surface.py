import json
from pathlib import Path

import pytest

from support.projects import Project
from support.surface import ROOT, interface, stored

HERE = Path(__file__).parent

SUITE = {
    "benchmarks/b.py": """
        from kernelwatch import KernelBenchmark

        class Add(KernelBenchmark):
            def inputs(self):
                return (1,)

            def call(self, x):
                return x + 1

        def track_one():
            return 1
    """,
    "tests/test_a.py": "def test_a(benchmark):\n    benchmark(sum, [1, 2])\n",
}


def test_every_documented_name_and_all_that_is_stored_is_still_there(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)  # for the benchmarks
    released = (HERE / "surface.txt").read_text().splitlines()
    assert len(released) > 500
    assert sorted(set(released) - {*dict(interface()), *stored()}) == []


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("released"))
    project.configure({"benchmark_dir": "benchmarks"}, pytest=["tests"])
    project.commit(SUITE)
    return project


def test_each_kind_of_benchmark_keeps_its_name_and_version_in_the_history(project):
    assert project.run("run").status == 0
    (record,) = project.root.glob(".asv/history/records/*/*.json")
    results = json.loads(record.read_text())["results"]
    assert {result["name"]: result["version"][:12] for result in results} == {
        "b.Add.track_time": "fb49ccef42be",
        "b.track_one": "31647e35b9ae",
        "tests/test_a.py::test_a": "de54724de2da",
    }


def test_the_tables_json_keeps_its_fields(project):
    table = json.loads((project.report("table").out / "table.json").read_text())
    (row,) = table["rows"]
    assert table["device"]["name"] and row["seconds"] > 0
    assert row.keys() >= {"name", "params", "work", "speedups", "peak_memory", "remarks"}
