"""One candidate of `kernelwatch rank`, in a worker. Importing this module imports torch."""

import operator
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch

from kernelwatch.checks import WrongCall
from kernelwatch.checks.agreement import LATER_TOLERANCES, disagreement
from kernelwatch.errors import UserError
from kernelwatch.ranking.entrant import Entrant
from kernelwatch.ranking.fair_play import FairPlay
from kernelwatch.ranking.files import Candidate, Loader, Named
from kernelwatch.ranking.task import Task, blaming
from kernelwatch.tensors.walking import map_tensors
from kernelwatch.timing.hardware import gpu_available
from kernelwatch.timing.workload import seed_everything
from kernelwatch.worker.driver import Controller, Driver, PlainFailure
from kernelwatch.worker.protocol import CaseRef, Prepare, Reading, Refused, Sampled
from kernelwatch.worker.timed_case import TimedCase

_Function = Callable[..., Any]


class RankDriver(Driver):
    def open(self, case: CaseRef) -> TimedCase:
        assert isinstance(case.benchmark.entry, Candidate)
        self.scope.begin(case)
        return _CandidateCase(case.benchmark.entry, self.controller)


class _CandidateCase(TimedCase):
    def __init__(self, candidate: Candidate, controller: Controller) -> None:
        self._controller = controller
        self._candidate, self._job, self._loader = candidate, candidate.job, Loader()
        self._device = torch.device("cuda" if gpu_available() else "cpu")

    def prepare(self, request: Prepare, own_code: list[str]) -> Any:
        """Replies with a Refused if the fault is no candidate's."""
        job, checks, expected = self._job, bool(request.check), None
        try:
            # What these two files set on import holds for all candidates.
            with blaming("The function that makes the inputs"):
                task = Task(self._inputs(), job.size, job.tolerance)
            if job.reference:
                with blaming("The reference"):
                    reference = self._function(job.reference)
                    expected = task.ask(reference) if checks else None
        except UserError as error:
            return Refused(error.cause, error.remedy)
        self._controller.report(None)  # from here on, a crash or a hang is the candidate's
        with (rules := FairPlay()).watching():
            if stand_in := self._candidate.stand_in:
                expected = task.ask(reference := self._function(stand_in))
            is_new = self._candidate.call.file not in self._loader.modules
            call = self._function(self._candidate.call)
        if checks and is_new:
            _refuse_changed_reference(task, reference, expected)
        del expected
        task.on_gpu |= self._candidate.on_gpu
        self._entrant = Entrant(task, call, rules, checks=checks, capture=request.capture)
        return 0.0

    def sample(self) -> Sampled:
        started = time.perf_counter()
        return Sampled(self._entrant.sample(), time.perf_counter() - started)

    def reading(self, tuned: dict[str, str], rough_time: float) -> Reading:
        return self._entrant.reading()

    def _find(self, named: Named) -> Any:
        module = self._loader.load(named.file)
        for name in named.names:
            with suppress(AttributeError):
                return operator.attrgetter(name)(module)
        raise PlainFailure(f"{named.file.name} has no {' or '.join(named.names)}.")

    def _inputs(self) -> _Function:
        make: _Function = self._find(self._job.inputs)
        if not hasattr(self._loader.modules[self._job.inputs.file], "get_init_inputs"):
            return make

        # KernelBench's problems leave the device to their caller, and some draw gigabytes.
        def on_device(*size: Any) -> Any:
            with self._device:
                return map_tensors(lambda tensor: tensor.to(self._device), make(*size))

        return on_device

    def _function(self, named: Named) -> _Function:
        """A module's class is built as KernelBench does, so that all get the same weights."""
        found: _Function = self._find(named)
        if not (isinstance(found, type) and issubclass(found, torch.nn.Module)):
            return found
        files = (self._job.inputs.file, named.file)
        makers = (getattr(self._loader.modules[file], "get_init_inputs", None) for file in files)
        seed_everything(0)
        arguments: Any = next(filter(None, makers), list)()
        seed_everything(0)
        with torch.no_grad():
            model = found(*map_tensors(lambda t: t.to(self._device), arguments)).to(self._device)
        return torch.no_grad()(model.__call__)


def _refuse_changed_reference(task: Task, reference: _Function, before: Any) -> None:
    """As when the candidate's file defines a custom operator of the same name."""
    words = "Once it is imported, the reference's output", "its earlier one"
    now = task.ask(reference)
    if problem := disagreement(now, before, task.tolerance, *words, scale=LATER_TOLERANCES):
        raise WrongCall(problem)
