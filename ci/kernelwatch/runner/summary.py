"""What a run's cases show about the run as a whole."""

from __future__ import annotations

from collections.abc import Sequence

from kernelwatch.runner.context import Run
from kernelwatch.runner.decide.state import CaseState
from kernelwatch.runner.plan.costs import remember_costs
from kernelwatch.runner.plan.notices import unbuilt_notices
from kernelwatch.runner.steps import Executor
from kernelwatch_reports.comparison import Device, Notice


def describe_run(run: Run, executor: Executor, states: Sequence[CaseState]) -> Device | None:
    """Returns what the cases ran on, if any did. It keeps their costs, and adds the warnings."""
    remember_costs(run.config, {s.plan.label: cost for s in states if (cost := _cost(s))})
    # In a comparison, only base's failure can show that the project never imports unbuilt.
    sides = [side for s in states for side in ([s.base] if len(s.sides) > 1 else s.sides) if side]
    run.warn(*unbuilt_notices(run.config, [(side.variant.source, side.failure) for side in sides]))
    return describe_device(run, executor, states)


def describe_device(run: Run, executor: Executor, states: Sequence[CaseState]) -> Device | None:
    seen = [side.first.device for state in states for side in state.sides if side.first]
    if not seen:
        return None
    device = Device(**max(seen, key=lambda facts: (facts["kind"] == "gpu", len(facts["versions"]))))
    device.bandwidth_ceiling, device.flops_ceilings = executor.ceilings()
    if device.kind == "gpu":
        driver = {"driver": run.device.driver} if run.device.driver else {}
        device.versions = {**device.versions, **driver}
        run.warn(*run.device.warnings())
    elif run.device.model and any(s.plan.benchmark and s.plan.benchmark.is_kernel for s in states):
        message = f"This machine has a GPU ({run.device.model}), but torch does not see it."
        run.warn(Notice(message=message, remedy="Install a CUDA build of torch."))
    return device


def _cost(state: CaseState) -> float | None:
    """The seconds that one process took."""
    processes = sum(len(side.readings) for side in state.sides)
    return round(sum(s.seconds for s in state.samples) / processes, 4) if processes else None
