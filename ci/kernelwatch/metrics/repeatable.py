"""How many different results equal calls give, under equal seeds."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence

from kernelwatch.metrics.kinds import Figure, Focus, ProbedMetric
from kernelwatch.metrics.subject import Subject
from kernelwatch.observations import TensorPath

_MOST_CALLS, _FEWEST_CALLS, _ENOUGH_SECONDS = 12, 4, 1.0


def _results(subject: Subject) -> Iterator[Figure]:
    from kernelwatch.checks.observing import probing_trials, results_of
    from kernelwatch.tensors.contents import checksum

    subject.call()
    sums: dict[TensorPath, list[str]] = defaultdict(list)
    started = time.perf_counter()
    with probing_trials(subject.workload) as trials:
        for call in range(1, _MOST_CALLS + 1):
            for path, tensor in results_of(trials, 0).items():
                sums[path] += [] if path.is_private else [checksum([tensor])]
            if call >= _FEWEST_CALLS and time.perf_counter() - started > _ENOUGH_SECONDS:
                break
    yield Figure({str(path): tuple(each) for path, each in sums.items() if each})


def _focus(base: Figure, head: Figure) -> Focus | None:
    """The least steady of the outputs that are steady on base. A new workspace is none of them."""
    shared = [name for name in base.parts if name in head.parts]
    steady = [name for name in shared if len(set(base.parts[name])) == 1]
    if not shared:
        return None
    name = max(steady or shared, key=lambda name: len(set(head.parts[name])))
    return Focus(
        lambda figure: len(set(figure.parts[name])) if name in figure.parts else None,
        least=0 if steady else _MOST_CALLS,
        where=f"Equal calls give other bits in `{name}`, where base's always gave the same.",
    )


def _is_harmless(base: Sequence[Figure], head: Sequence[Figure]) -> bool:
    """A counter that seeds a rounding gives each call other bits, but each run the same."""
    runs = [{name: sums[:_FEWEST_CALLS] for name, sums in f.parts.items()} for f in head]
    steady = [name for name, sums in base[0].parts.items() if len(set(sums)) == 1]
    varying = [name for name in steady if len(set(runs[0].get(name, ()))) > 1]
    return bool(varying) and all(run.get(name) == runs[0][name] for run in runs for name in varying)


KINDS = (
    ProbedMetric(
        name="repeatable",
        unit="results",
        threshold=0.0,
        least=0.5,
        loss="no longer repeatable",
        probe=_results,
        turn=0,
        focus=_focus,
        excuse=_is_harmless,
    ),
)
