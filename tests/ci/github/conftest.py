import sys

import pytest

from kernelwatch.cli.app import main
from support.github_server import TOKEN, github
from support.pull_requests import Outcome, Scene

__all__ = ["github"]


@pytest.fixture
def kernelwatch(github, tmp_path, monkeypatch, capsys):
    """The real command line, in an empty folder. No run may print the token or a traceback."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["kernelwatch", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        assert TOKEN not in out + err
        assert "this is a fault in kernelwatch" not in err, err
        return Outcome(stop.value.code, out, err)

    return run


@pytest.fixture
def scene(github, kernelwatch, tmp_path, monkeypatch):
    return Scene(github, kernelwatch, tmp_path, monkeypatch)
