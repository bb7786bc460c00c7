"""The workers that run tests side by side."""

from types import SimpleNamespace

import pytest

from kernelwatch.runner.execute.tests import crew as crews
from kernelwatch.worker.protocol import Failed


@pytest.mark.parametrize(("room", "lanes", "starts"), [(2, 4, 4 + 3), (1, 2, 4 + 2 + 2 + 1)])
def test_a_lack_of_memory_is_tried_by_ever_fewer_workers(
    monkeypatch, tmp_path, room, lanes, starts
):
    events, live = [], []

    def start(source, step):
        events.append("start")
        live.append(SimpleNamespace(found=[], retired=False, number=len(events)))
        return live[-1]

    def ask_all(jobs, timeout):
        return [Failed("memory", "") if len(live) > room and r == "big" else r for _, r in jobs]

    monkeypatch.setattr(crews, "ask_all", ask_all)
    monkeypatch.setattr(crews, "dismiss", lambda workers: list(map(live.remove, workers)))
    run = SimpleNamespace(scratch=tmp_path)
    workers = SimpleNamespace(run=run, start=start, begin_sharing=lambda: None)
    workers.share_libraries = lambda: events.append("share")
    crew, tests = crews.Crew(workers, 8), ["big", "small", "big", "big"]
    answers = crew.ask({("head", n): each for n, each in enumerate(tests)})
    assert [reply for reply, _ in answers.values()] == tests
    assert (crew.lanes, events.count("start"), events[-2]) == (lanes, starts, "share")
