"""Real probes of two workloads in this process, under the real rules and a fake executor."""

from functools import partial
from pathlib import Path

from kernelwatch.measuring.calls import at_size
from kernelwatch.measuring.probing import probe
from kernelwatch.metrics import PROBED
from kernelwatch.metrics.subject import Subject
from kernelwatch.runner import loop
from kernelwatch.runner.decide.conclusion import conclude
from kernelwatch.runner.decide.probes import Reach
from kernelwatch.runner.steps import Probe, Probed, ProbeResults
from kernelwatch.worker.protocol import CaseRef, Failed, Reading
from support.executors import FakeExecutor, measure, plan_of

EVERYTHING = Reach(lambda _: set(), lambda: True)


class ProbingExecutor(FakeExecutor):
    """`figures(variant, step)` gives one process's figures and failures, by name."""

    def __init__(self, figures, seconds=lambda variant: 1.0, reading=None):
        super().__init__(reading or (lambda variant, *_: Reading([seconds(variant)], "graph", {})))
        self._figures = figures

    def run(self, steps, title, deliver):
        for plan, step in steps.items():
            if not isinstance(step, Probe):
                super().run({plan: step}, title, deliver)
                continue
            self.taken.append((plan, step))
            each = {
                v: [self._process(v, step) for _ in range(step.processes)] for v in step.variants
            }
            deliver(plan, Probed(step, each))

    def _process(self, variant, step):
        names = [kind.name for kind in step.kinds]
        found = {n: x for n, x in self._figures(variant, step).items() if n in names}
        failures = {name: x for name, x in found.items() if isinstance(x, Failed)}
        return ProbeResults({n: x for n, x in found.items() if n not in failures}, failures)


def probed_cases(executor, count=1, reach=EVERYTHING, kind=CaseRef, **keywords):
    plans = [plan_of(f"b{number}", info={"is_kernel": True}, kind=kind) for number in range(count)]
    measuring = measure(plans, executor, **keywords)
    loop.probe(executor, dict.fromkeys(plans, measuring), reach)
    return [conclude(state, measuring.policy) for state in measuring.states.values()]


def figure_of(name, workload):
    """The tests' own files stand for the project's."""

    def name_of(file):
        return Path(file).name if Path(file).name.startswith("test_") else None

    (kind,), found = [kind for kind in PROBED if kind.name == name], []
    probe(kind, Subject(workload, name_of, partial(at_size, workload)), found.append)
    return {name: found[-1]} if found else {}


def compared(name, base, head):
    """That metric, as if every process of a side had found what one did. None if it has none."""
    figures = {True: figure_of(name, base), False: figure_of(name, head)}
    (case,) = probed_cases(ProbingExecutor(lambda variant, _: figures[variant.is_base]))
    return next(iter(case.metrics), None)
