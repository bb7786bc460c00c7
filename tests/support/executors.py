"""An executor that starts no process, and plans to give it."""

import random
from functools import cache
from types import SimpleNamespace

from kernelwatch.config import Settings
from kernelwatch.config.rules import Rules
from kernelwatch.runner.cases import CasePlan, Variant
from kernelwatch.runner.context import Budget
from kernelwatch.runner.decide.conclusion import conclude
from kernelwatch.runner.decide.policy import Policy
from kernelwatch.runner.loop import Measuring
from kernelwatch.runner.options import RunOptions
from kernelwatch.runner.steps import Extras, Samples, Sampling
from kernelwatch.worker.protocol import BenchmarkInfo, CaseRef, Entry, Reading

RULES = Rules(None, False, False)


class FakeExecutor:
    """`answer(variant, step, checks)` stands for one process. `taken` lists every step."""

    def __init__(self, answer, shuffle=None):
        self.answer, self.taken = answer, []
        self._shuffle = shuffle or random.Random(0).shuffle

    def expect(self, source):
        pass

    def ceilings(self):
        return None, {}

    def run(self, steps, title, deliver):
        for plan, step in steps.items():
            self.taken.append((plan, step))
            deliver(plan, self._sample(step) if isinstance(step, Sampling) else Extras(step))

    def _sample(self, step):
        results, turns = {variant: [] for variant in step.variants}, list(step.variants)
        self._shuffle(turns := turns * step.processes)
        for variant in turns:
            if not step.gives_up(variant, own := results[variant]):
                is_first = not any(isinstance(result, Reading) for result in own)
                own.append(self.answer(variant, step, step.checks(variant, is_first=is_first)))
        return Samples(step, results, is_peer=step.is_peer)


@cache
def _source(side):
    return SimpleNamespace(name=side, variables={})


def variant_of(side, name="b", kind=CaseRef, **info):
    benchmark = BenchmarkInfo(name=name, entry=Entry("", "b", "b"), version="", **info)
    return Variant(_source(side), kind(benchmark, {}, None), is_base=side == "base")


def plan_of(name="b", params=None, sides=("head", "base"), info=None, kind=CaseRef, **fields):
    variants = tuple(variant_of(side, name, kind, **info or {}) for side in sides)
    fields = {"rules": RULES, "base_rules": RULES, "variants": variants} | fields
    return CasePlan(name=name, params=params or {}, **fields)


def measure(plans, executor, *, cases=None, budget=1e9, settings=None, has_gpu=False, **options):
    """Runs the real loop, and returns it with its states."""
    settings, options = Settings(**settings or {}), RunOptions(**options)
    policy = Policy.for_comparison(settings, options, cases or len(plans), has_gpu=has_gpu)
    measuring = Measuring(plans, policy)
    measuring.run(executor, Budget(budget))
    return measuring


def concluded(answer, plan=None, shuffle=None, **keywords):
    measuring = measure([plan or plan_of()], FakeExecutor(answer, shuffle), **keywords)
    return conclude(*measuring.states.values(), measuring.policy)
