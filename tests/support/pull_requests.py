"""A pull request's life on the loopback server, told through GitHub's own example payloads."""

import copy
import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest

from kernelwatch.formats.comparison import encode_comparison
from kernelwatch_reports.comparison import Revision
from support.comparisons import GPU, HEAD, comparison, timed

TOOLS = Path(__file__).parents[2] / ".tools"
NUMBER = 2
NEW_HEAD = "c" * 40
LABEL = "accept-slowdown"
FORK = "contributor/kernels"


@dataclass
class Outcome:
    status: int
    out: str
    err: str


def at(minute):
    return f"2030-01-01T10:{minute:02}:00Z"


def result(verdict, head=HEAD, **fields):
    ratio = {"slower": 1.043, "faster": 0.8}.get(verdict, 1.001)
    case = timed("casts.Nvfp4", verdict, ratio)
    return comparison(case, **{"head": Revision(commit=head), "device": GPU, **fields})


@cache
def _examples():
    path = TOOLS / "npm/node_modules/@octokit/webhooks-examples/api.github.com/index.json"
    if not path.exists():
        pytest.skip("needs GitHub's example payloads: run scripts/install-test-tools.sh")
    # No address in a payload may lead a client off this machine.
    text = path.read_text("utf-8").replace("https://api.github.com", "http://127.0.0.1:9")
    return {event["name"]: event["examples"] for event in json.loads(text)}


def example(event, action):
    return copy.deepcopy(next(p for p in _examples()[event] if p["action"] == action))


class Scene:
    """One open pull request from a fork, and the jobs that GitHub would start for it."""

    def __init__(self, github, kernelwatch, folder, monkeypatch):
        self.github = github
        self.kernelwatch = kernelwatch
        self.folder = folder
        self.monkeypatch = monkeypatch
        self.pull = example("pull_request", "opened")["pull_request"]
        self.pull["head"] |= {"sha": HEAD, "ref": "tune", "label": "contributor:tune"}
        self.pull["head"]["repo"]["full_name"] = FORK
        self.pull["labels"] = []
        github.pulls[NUMBER] = self.pull
        self.summary = folder / "summary.md"
        monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(self.summary))
        self.run_completed()

    def push(self, head):
        self.pull["head"]["sha"] = head

    def set_event(self, payload):
        (self.folder / "event.json").write_text(json.dumps(payload))
        self.monkeypatch.setenv("GITHUB_EVENT_PATH", str(self.folder / "event.json"))

    def run_completed(self, head=HEAD, minute=10, **fields):
        """A run that a push at `minute` started. As for any fork, it lists no pull request."""
        payload = example("workflow_run", "completed")
        run = payload["workflow_run"]
        run |= {"event": "pull_request", "head_sha": head, "head_branch": "tune", "id": minute}
        run |= {"created_at": at(minute), "run_started_at": at(minute), "pull_requests": []}
        run["head_repository"]["full_name"] = FORK
        run |= {"conclusion": "success", **fields}
        self.set_event(payload)
        return run

    def pull_request_event(self, action="synchronize", minute=10):
        pull = {**self.pull, "updated_at": at(minute)}
        self.set_event({**example("pull_request", action), "pull_request": pull})

    def configure(self, **settings):
        config = {"version": 1, "kernelwatch": {"comment": settings}}
        (self.folder / "asv.conf.json").write_text(json.dumps(config))

    def post(self, document, *options):
        """None stands for a run that left no file."""
        path = self.folder / "comparison.json"
        path.unlink(missing_ok=True)
        if document is not None:
            path.write_bytes(encode_comparison(document))
        return self.kernelwatch("comment", path, *options)

    @property
    def bodies(self):
        return [comment["body"] for comment in self.github.comments]

    @property
    def headings(self):
        return [body.splitlines()[1].split(" ", 2)[2] for body in self.bodies]

    def states(self, head=HEAD):
        """The latest state of each context."""
        return {s["context"]: s["state"] for s in self.github.statuses if s["commit"] == head}
