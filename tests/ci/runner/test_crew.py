"""The workers that run tests side by side."""

from types import SimpleNamespace

from kernelwatch.runner.execute.tests import crew as crews
from kernelwatch.worker.protocol import Failed


def test_a_lack_of_memory_is_tried_alone_and_halves_the_lanes(monkeypatch, tmp_path):
    events, live = [], []

    def start(source, step):
        events.append("start")
        live.append(SimpleNamespace(found=[], retired=False, number=len(events)))
        return live[-1]

    def ask_all(jobs, timeout):
        return [Failed("memory", "") if len(live) > 1 and r == "big" else r for _, r in jobs]

    monkeypatch.setattr(crews, "ask_all", ask_all)
    monkeypatch.setattr(crews, "dismiss", lambda workers: list(map(live.remove, workers)))
    run = SimpleNamespace(scratch=tmp_path)
    workers = SimpleNamespace(run=run, start=start, share_libraries=lambda: events.append("share"))
    crew = crews.Crew(workers, 4)
    answers = crew.ask({("head", n): each for n, each in enumerate(["big", "small", "big"])})
    assert [reply for reply, _ in answers.values()] == ["big", "small", "big"]
    assert (crew.lanes, events[4:]) == (2, ["share", "start"] * 2)
