"""What running a test shows, and the cases that come of it. The controller imports this."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from kernelwatch.records.pytest_names import split_node_id
from kernelwatch.tensors.axes import Size, place_of
from kernelwatch.tracing.trace import Lines, Trace
from kernelwatch.worker.protocol import BenchmarkInfo, CaseRef, Entry

Build = frozenset[tuple[str, str]]  # a kernel's types, constants and warps
SIZE = "size"


@dataclass(frozen=True)
class TestFile(Entry):
    __test__ = False
    test_code: tuple[str, ...] = ()  # the files and folders that hold tests and their helpers


@dataclass(frozen=True)
class Test:
    __test__ = False
    info: BenchmarkInfo
    node_id: str
    values: frozenset[tuple[str, str]] = frozenset()  # its parameters
    may_fail: bool = False

    @property
    def whole(self) -> TestCase:
        info = replace(self.info, is_kernel=False, is_exact_kind=True, unit="passes")
        given = split_node_id(self.node_id)[1]
        return TestCase(info, {} if given is None else {"id": given}, None, node_id=self.node_id)


@dataclass(frozen=True)
class TestCase(CaseRef):
    """One call of a test. Without a place it is the whole test, which must only pass."""

    __test__ = False
    node_id: str = ""
    place: tuple[str, int] | None = None
    has_backward: bool = False
    waits: bool = False  # for the GPU, so that no graph can hold it
    is_fixed: bool = False  # no other size is valid, as for a launch that is given its grid
    shape: tuple[int, ...] = ()  # of its leading input, as the test makes it
    counts: tuple[tuple[int, tuple[str, ...]], ...] = ()  # the numbers that grow with an axis

    def at(self, size: Size) -> TestCase:
        shape = list(self.shape)
        shape[place_of(size[0])] = size[1]
        return replace(self, size=size, params={**self.params, SIZE: text_of_shape(shape)})


@dataclass(eq=False)
class FoundCall:
    callee: str
    place: tuple[str, int]
    facts: dict[str, str]  # its plain arguments, and its tensors' layouts
    has_tensors: bool = True
    has_result: bool = True  # it returns a tensor, or is seen to write one
    has_backward: bool = False
    waits: bool = False
    shape: tuple[int, ...] = ()
    bytes: int = 0
    axes: list[tuple[Size, int]] = field(default_factory=list)  # as `row_axes` gives
    doubts: dict[int, int] = field(default_factory=dict)  # as `doubts_about` gives
    builds: dict[str, set[Build]] = field(default_factory=dict)  # by kernel
    trace: Trace = field(default_factory=Trace)

    @property
    def layouts(self) -> list[str]:
        return [fact for fact in self.facts.values() if "[" in fact]


@dataclass
class Surveyed:
    calls: list[FoundCall] = field(default_factory=list)
    lines: Lines = field(default_factory=Lines)  # all that the test ran, in those calls or not


def cases_of(test: Test, calls: Sequence[FoundCall]) -> Iterator[tuple[TestCase, FoundCall]]:
    """A later call of the same name and shape is named by how it differs from the first."""
    firsts: dict[tuple[str, str], FoundCall] = {}
    made, plain = Counter[tuple[str, str]](), test.whole
    for call in calls:
        name, size = call.callee + " with backward" * call.has_backward, text_of_shape(call.shape)
        first = firsts.setdefault((name, size), call)
        others = [f"{k}={v}" for k, v in call.facts.items() if first.facts.get(k) != v]
        others += [f"no {key}" for key in first.facts if key not in call.facts]
        name = " ".join([name, *others])
        # The same arguments may still take another path, after the test has changed a setting.
        made[name, size] += 1
        name += f" #{made[name, size]}" * (made[name, size] > 1)
        case = replace(
            plain,
            benchmark=test.info,
            params={**plain.params, "call": name, SIZE: size},
            place=call.place,
            has_backward=call.has_backward,
            waits=call.waits,
            is_fixed=not call.axes,
            shape=call.shape,
        )
        yield case, call


def text_of_shape(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "no rows"
