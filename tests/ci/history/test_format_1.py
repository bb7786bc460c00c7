"""A store of format 1, with made-up figures. It must keep opening: never write it anew."""

from pathlib import Path

import pytest

from kernelwatch.commands.publish import write_site
from kernelwatch.config import load_config
from kernelwatch.history.loading import load_history
from kernelwatch.history.store import Store
from kernelwatch.history.traces import IssueLink, Trace
from support.projects import Project

STORE = Store(Path(__file__).parent / "format-1")


def test_its_files_keep_their_meaning():
    imported, full, partial, failed = STORE.records(pytest.fail)
    measured, broken, skipped = full.results
    assert (imported.source, imported.commit, imported.environment) == ("csv", None, "py3.12")
    assert (full.commit, full.committed_at, full.host) == ("a" * 40, 1780000000, "runner")
    assert (full.device.versions["driver"], full.device.bandwidth_ceiling) == ("570.86", 3e12)
    assert measured.label == "casts.Nvfp4.track_time((4096, 4096))"
    assert (measured.value, measured.samples) == (16e-6, [[16e-6] * 2] * 2)
    assert (measured.version, measured.timer, measured.threshold) == ("v1", "graph", 0.02)
    assert (measured.work.bytes, measured.speedups) == (4.2e7, {"bf16": 1.5})
    assert (broken.failure.message, skipped.skipped) == ("Out of memory", "Needs sm_90")
    assert (partial.selection, failed.failure.message) == (["Nvfp4"], "The build failed.")

    (trace,) = STORE.read_all("traces", Trace, pytest.fail)
    (issue,) = STORE.read_all("issues", IssueLink, pytest.fail)
    assert [(c.outcome, c.ratio) for c in trace.cases] == [("confirmed", 2), ("environment", None)]
    assert issue.commit == trace.cases[0].commit == "b" * 40


def test_it_can_be_published(tmp_path):
    project = Project(tmp_path, history_dir=str(STORE.root))
    history = load_history(load_config(project.root / "asv.conf.json"), pytest.fail)
    assert [track.name for track in history.tracks] == ["NVIDIA H100 80GB HBM3", "laptop"]
    assert history.series[0].values[:2].tolist() == [16e-6, 32e-6]
    assert history.series[-1].higher_is_better
    assert write_site(history, tmp_path / "site").exists()
