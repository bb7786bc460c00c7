import os
import pty
import re
import shlex
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

import pytest
import typer
from typer.testing import CliRunner

from kernelwatch.cli.app import app

COMMANDS = typer.main.get_command(app).commands
PROGRAM = [sys.executable, "-m", "kernelwatch"]


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example_whose_options_exist(name):
    text = CliRunner().invoke(app, [name, "--help"]).output
    examples = re.findall(rf"kernelwatch {name}\b(.*)", text.partition("Example")[2])
    assert examples
    known = {flag for option in COMMANDS[name].params for flag in option.opts}
    # A quoted word is one argument, whatever flags of a script's it holds.
    words = shlex.split(" ".join(re.sub(r"  +.*", "", example) for example in examples))
    assert {word for word in words if re.match("--?[a-z]", word)} <= known


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", *PROGRAM[1:], "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = set(re.findall(r"\| +(\w+)", done.stderr))
    assert "typer" in imported
    assert not imported & {"asv", "github3", "jinja2", "numpy", "pytest", "scipy", "torch"}


def test_the_version_is_the_distributions():
    try:
        expected = f"kernelwatch {version('kernelwatch')}\n"
    except PackageNotFoundError:
        pytest.skip("kernelwatch is on the path but not installed")
    assert CliRunner().invoke(app, ["--version"]).output == expected


@pytest.mark.parametrize(
    ("words", "expected"), [("comp", "compare"), ("continuous --head-p", "--head-python")]
)
def test_the_shell_is_offered_completions(words, expected):
    request = {
        "_KERNELWATCH_COMPLETE": "complete_bash",
        "COMP_WORDS": f"kernelwatch {words}",
        "COMP_CWORD": str(len(words.split())),
    }
    assert subprocess.check_output(PROGRAM, env=os.environ | request, text=True).split() == [
        expected
    ]


@pytest.mark.parametrize(("no_color", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_no_color_takes_the_colours_off_a_terminal(tmp_path, no_color, coloured):
    (tmp_path / "a.csv").write_text("a,1,ms")
    (tmp_path / "b.csv").write_text("a,2,ms")
    screen, terminal = pty.openpty()
    variables = {k: v for k, v in os.environ.items() if k != "NO_COLOR"} | {"TERM": "xterm"}
    command = [*PROGRAM, "compare", "a.csv", "b.csv"]
    with subprocess.Popen(command, cwd=tmp_path, env=variables | no_color, stdout=terminal):
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # how a terminal says that it has closed
            while chunk := os.read(screen, 4096):
                shown += chunk
    os.close(screen)
    assert b"2.00x slower" in shown
    assert bool(re.search(rb"\x1b\[(\d+;)*[349]\d", shown)) == coloured
