import pytest

from kernelwatch.runner.progress import Progress


def run_stage(progress):
    with progress.stage("Wave [1]", 3) as step:
        for _ in range(3):
            step(1)


@pytest.fixture(autouse=True)
def plain_stream(monkeypatch):
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)


def test_a_log_gets_the_title_and_a_first_estimate(capsys):
    run_stage(Progress())
    title, estimate, *_ = capsys.readouterr().err.splitlines()
    assert title == "Wave [1]" and estimate.startswith("Wave [1]: 1/3, up to ")


def test_a_terminal_gets_every_step_and_is_cleared_afterwards(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    run_stage(Progress())
    shown = capsys.readouterr().err
    assert "1/3" in shown and "2/3" in shown and shown.endswith("\x1b[2K")


def test_a_silent_run_shows_nothing(capsys):
    run_stage(Progress(silent=True))
    assert capsys.readouterr().err == ""
