"""The record of a search, one JSON line an event, from which an interrupted search resumes."""

import codecs
import hashlib
from pathlib import Path

import msgspec
import triton

from lowbit.common.device import Gpu
from lowbit.gemm import table
from lowbit.gemm.config import Config
from lowbit.gemm.problem import Problem

MAX_JOURNAL_BYTES = 64 * 2**20


class Start(msgspec.Struct, tag="start"):
    """What the timings below it depend on."""

    gpu: str
    kernels: str


class Trial(msgspec.Struct, tag="trial"):
    """A candidate's time, or else why it was refused."""

    problem: Problem
    config: Config
    seconds: float | None = None
    refused: str | None = None


class Decision(msgspec.Struct, tag="decision"):
    """`incumbent` is what dispatch chose before; it has no time if it was refused."""

    problem: Problem
    config: Config
    seconds: float
    incumbent: Config
    incumbent_seconds: float | None


def start_on(gpu: Gpu) -> Start:
    digest = hashlib.sha256(triton.__version__.encode())
    for source in sorted(Path(table.__file__).parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    return Start(gpu.name, digest.hexdigest()[:16])


class Journal:
    def __init__(self, path: Path, start: Start) -> None:
        self.path = path
        self.trials: dict[tuple[Problem, Config], Trial] = {}
        self.decisions: dict[Problem, Decision] = {}
        events = self._read() if path.exists() else []
        if not events:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(msgspec.json.encode(start) + b"\n")
        elif events[0] != start:
            raise ValueError(
                f"the journal {path} was made on another GPU or with other kernels. "
                "Delete it, or name another with --journal."
            )
        for event in events:
            self._remember(event)

    def record(self, event: Trial | Decision) -> None:
        self._remember(event)
        with self.path.open("ab") as file:
            file.write(msgspec.json.encode(event) + b"\n")

    def _remember(self, event: Start | Trial | Decision) -> None:
        if isinstance(event, Trial):
            self.trials[event.problem, event.config] = event
        elif isinstance(event, Decision):
            self.decisions[event.problem] = event

    def _read(self) -> list[Start | Trial | Decision]:
        if self.path.stat().st_size > MAX_JOURNAL_BYTES:
            raise ValueError(
                f"{self.path} is too large for a journal. Name another with --journal."
            )
        decoder = msgspec.json.Decoder(Start | Trial | Decision)
        lines = self.path.read_bytes().removeprefix(codecs.BOM_UTF8).split(b"\n")
        events: list[Start | Trial | Decision] = []
        for number, line in enumerate(lines, 1):
            try:
                if line.strip():
                    events.append(decoder.decode(line))
            except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
                # A search killed while writing leaves half a last line; that trial runs again.
                if events and number == len(lines):
                    break
                raise ValueError(
                    f"line {number} of {self.path} is not a journal entry ({error}). "
                    "Remove that line, or name another file with --journal."
                ) from None
        if events and lines[-1]:
            self.path.write_bytes(b"".join(msgspec.json.encode(e) + b"\n" for e in events))
        return events
