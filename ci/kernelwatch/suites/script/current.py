"""The timing call at which a script stands, as a workload. This imports torch."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property, partial

from kernelwatch.measuring.calls import Call
from kernelwatch.suites.script.calls import TimingCall
from kernelwatch.suites.script.closures import Holdings, holdings_of
from kernelwatch.suites.script.takeover import Timed
from kernelwatch.suites.script.tree import ScriptTree
from kernelwatch.tensors.contents import MOST_COPIED_BYTES, Copies
from kernelwatch.tensors.walking import named_tensors
from kernelwatch.timing.workload import Workload


@dataclass
class CurrentCall:
    """Or else a call into the project, or the error of a point that failed."""

    timed: Timed | Call | Exception
    tree: ScriptTree
    # Of its inputs. Workers call a closure unequally often, and later calls may share its tensors.
    copies: Copies = field(default_factory=Copies)

    def workload_of(self, call: TimingCall) -> Workload:
        if isinstance(self.timed, Call):
            return self.timed.workload(backward=call.has_backward)
        return self.workload

    @cached_property
    def workload(self) -> Workload:
        if isinstance(timed := self.timed, Exception):
            raise timed
        assert isinstance(timed, Timed)
        inputs, names = tuple(self.holdings.tensors), self.holdings.names
        owners = self.holdings.owners
        labels = _distinct([names.get(id(each), type(each).__name__) for each in owners])
        workload = Workload(
            lambda: inputs,
            lambda *_: timed.closure(),
            timed.forget_gradients,
            rotate=False,
            fixed_inputs=True,
            objects=dict(zip(labels, owners, strict=True)).copy,
            is_benchmark=self.tree.is_benchmark,
            input_names=_distinct([names.get(id(tensor)) for tensor in inputs]),
        )
        self.copies = Copies(named_tensors(workload.named(inputs)).values(), MOST_COPIED_BYTES)
        return workload

    @cached_property
    def holdings(self) -> Holdings:
        timed = self.timed
        assert not isinstance(timed, Exception)
        held = timed.closure if isinstance(timed, Timed) else partial(timed.function, *timed.inputs)
        return holdings_of(held, self.tree)


def _distinct(names: list[str | None]) -> tuple[str, ...]:
    return tuple(
        name if name and names.count(name) == 1 else f"{name or 'inputs'}[{index}]"
        for index, name in enumerate(names)
    )
