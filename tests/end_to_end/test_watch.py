import json
import signal
import textwrap
import time
from contextlib import contextmanager

import pytest

from support.projects import Project

LIBRARY = """
    STEP = 1.0

    def first():
        return 10.0

    def second():
        return 20.0 + STEP

    def unused(x):
        return x.contiguous()
"""
BENCHMARKS = """
    import os, sample

    def noted(name):
        with open(os.environ["LOG"], "a") as log:
            print(name, "base" if "/base/" in sample.__file__ else "head", file=log)
        return getattr(sample, name)()

    def track_first():
        return noted("first")

    def track_second():
        return noted("second")
"""


class Watched:
    def __init__(self, project, process, log):
        self.project, self.process, self.log, self.text = project, process, log, LIBRARY

    def said(self):
        lines = []
        while not (line := self.process.stderr.readline()).startswith("Waiting"):
            assert line, lines
            lines.append(line)
        return "".join(lines)

    def edit(self, old, new):
        self.log.write_text("")
        self.text = self.text.replace(old, new)
        # In one step, since a file that stayed empty for a while would be measured so.
        (draft := self.log.with_name("draft")).write_text(textwrap.dedent(self.text))
        draft.replace(self.project.root / "sample/__init__.py")

    def verdicts(self):
        self.report = json.loads(self.process.stdout.readline())
        self.said()
        return [case["verdict"] for case in self.report["cases"]]

    @property
    def ran(self):
        return set(self.log.read_text().splitlines())


@contextmanager
def watching(folder, benchmarks=BENCHMARKS):
    project = Project(folder)
    project.commit({"sample/__init__.py": LIBRARY, "benchmarks/bench.py": benchmarks})
    project.environment["LOG"] = str(log := folder / "log")
    with project.start("continuous", "--watch", "--json", "--out", "reports") as process:
        try:
            yield Watched(project, process, log)
        finally:
            process.kill()


def test_each_save_measures_what_it_reaches_and_a_syntax_error_is_waited_out(tmp_path):
    with watching(tmp_path) as watch:
        assert watch.verdicts() == ["unchanged", "unchanged"]

        watch.edit("return 10.0", "return 5.0 + 5.0")
        assert (watch.verdicts(), watch.ran) == (["unchanged", "unchanged"], {"first head"})
        assert watch.report.get("false_alarm_bound") is None

        watch.edit("def first():", "def first(:")
        assert "sample/__init__.py: SyntaxError" in watch.said()
        watch.edit("def first(:", "# A comment moves the lines.\n\n\n    def first():")
        assert (watch.verdicts(), watch.ran) == (["unchanged", "unchanged"], set())

        watch.edit("STEP = 1.0", "STEP = 9.0")
        assert watch.verdicts() == ["unchanged", "slower"]
        assert {line.split()[0] for line in watch.ran} == {"second"}

        watch.edit("x.contiguous()", "x.contiguous().contiguous()")
        assert (watch.verdicts(), watch.ran) == (["unchanged", "slower"], set())
        assert [each["name"] for each in watch.report["unmeasured"]] == ["unused"]

        watch.edit("5.0 + 5.0", "1 / 0")
        assert watch.verdicts() == ["broken", "slower"]
        watch.edit("1 / 0", "10.0")
        assert watch.verdicts() == ["unchanged", "slower"]

        # Neither starts a comparison, which would be the next to be reported.
        watch.project.write({"watch.log": "Words.", "sample/.__init__.py.swp": "Words."})
        time.sleep(0.3)
        watch.edit("return 10.0", "return 30.0")
        assert watch.verdicts() == ["slower", "slower"]
        assert {line.split()[0] for line in watch.ran} == {"first"}

        # Code may ask whether a file exists, and no trace shows that.
        watch.project.write({"sample/tuned.json": "{}"})
        watch.edit("return 30.0", "return 10.0")
        assert watch.verdicts() == ["unchanged", "slower"]
        assert {line.split()[0] for line in watch.ran} == {"first", "second"}

        watch.process.send_signal(signal.SIGINT)
        assert watch.process.wait(30) == 1


def test_a_machine_that_has_slowed_down_since_base_was_timed_proves_nothing(tmp_path):
    (load := tmp_path / "load").write_text("1")
    text = f"""
        import pathlib, random, sample
        def track_time():
            return sample.first() * float(pathlib.Path("{load}").read_text()) + random.random() / 99
    """
    with watching(tmp_path, text) as watch:
        assert watch.verdicts() == ["unchanged"]
        load.write_text("2")
        watch.edit("return 10.0", "return 5.0 + 5.0")
        assert watch.verdicts() == ["unchanged"]
        (case,) = watch.report["cases"]
        assert case["base"]["value"] == pytest.approx(20, rel=0.01)


def test_json_is_all_that_standard_output_holds(tmp_path):
    project = Project(tmp_path)
    project.commit({"benchmarks/bench.py": "def track_one():\n    print('noise')\n    return 1"})
    run = project.continuous("--json", "--quick", "-e")
    assert json.loads(run.stdout) == json.loads((run.out / "comparison.json").read_text())


def test_a_watch_takes_no_head(tmp_path):
    run = Project(tmp_path).run("continuous", "main", "other", "--watch")
    assert (run.status, "measures the working tree" in run.stderr) == (2, True)
