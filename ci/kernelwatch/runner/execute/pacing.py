"""How many workers hold a case at once, and how many samples each one takes."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Iterator, Sequence

from kernelwatch.verdicts.decision import differ
from kernelwatch.worker.protocol import Sampled

# Shares of the GPU's memory. Every worker has a CUDA context, whether it holds the case or not.
_CONTEXT = 0.0125
_SPARE = 0.1

# Processes usually differ by more than their samples do, so a few samples of each are enough.
_FEWEST_ROUNDS, _USUAL_ROUNDS = 3, 7
_USUAL_SECONDS = 0.05  # for each process
# Not so at a GPU's power limit, where a 20 ms step scatters by 2%. More samples cost far less
# than more processes.
_MOST_ROUNDS, _MOST_SECONDS = 25, 0.5
_WANTED_ERROR, _WANTED_SHARE = 0.003, 0.3  # of a process's median, or else of the threshold
_MEDIAN_PENALTY = math.sqrt(math.pi / 2)  # a median's standard error over a mean's

FEWEST_CALLS, _SAMPLE_SECONDS = 4, 0.02  # in one sample of a slow call

_FEWEST_LAUNCH_TRIES, _MOST_LAUNCH_TRIES = 8, 30


def workers_that_fit(footprint: float, pool_size: int) -> int:
    """`footprint` is the share of the GPU's memory that one worker needs for the case."""
    if not footprint:
        return pool_size
    return max(1, int(share_for_cases(pool_size) / footprint))


def share_for_cases(workers: int) -> float:
    return 1 - _SPARE - workers * _CONTEXT


def calls_for(seconds: float) -> int | None:
    """A slow call on small inputs would otherwise take seconds for each sample."""
    return max(FEWEST_CALLS, math.ceil(_SAMPLE_SECONDS / seconds)) if seconds > 0 else None


def wants_round(processes: Sequence[Sequence[Sampled]], margin: float = 0, *, on_gpu: bool) -> bool:
    """Whether all take one more sample. It is blind to the sides, as the rank test needs."""
    if not processes:
        return False
    done = len(processes[0])
    if done < _FEWEST_ROUNDS:
        return True
    seconds_with_next = (done + 1) * max(samples[-1].cost for samples in processes)
    if done < _USUAL_ROUNDS and seconds_with_next <= _USUAL_SECONDS:
        return True
    if not on_gpu or done >= _MOST_ROUNDS or seconds_with_next > _MOST_SECONDS:
        return False
    wanted = max(_WANTED_ERROR, _WANTED_SHARE * margin)
    return statistics.median(map(_error_of_median, processes)) > wanted


def wants_brief_round(processes: Sequence[Sequence[Sampled]], margin: float) -> bool:
    """Two sides that should be the same are sampled only until they agree."""
    if len(processes) != 2:
        return wants_round(processes, on_gpu=False)
    done, cost = len(processes[0]), max(samples[-1].cost for samples in processes)
    if done < _FEWEST_ROUNDS and (done + 1) * cost <= _USUAL_SECONDS:
        return True
    medians = [statistics.median(sample.value for sample in samples) for samples in processes]
    has_time = done < _FEWEST_ROUNDS or (done < _MOST_ROUNDS and done * cost < _MOST_SECONDS)
    return has_time and differ(medians[0], medians[1], margin)


def launch_tries() -> Iterator[int]:
    """How often launch times that disagree are taken."""
    started = time.monotonic()
    for done in range(_MOST_LAUNCH_TRIES):
        if done < _FEWEST_LAUNCH_TRIES or time.monotonic() - started < _MOST_SECONDS:
            yield done


def _error_of_median(samples: Sequence[Sampled]) -> float:
    values = [sample.value for sample in samples]
    if not all(0 < value < math.inf for value in values):
        return 0.0
    scatter = statistics.stdev(map(math.log, values))
    return _MEDIAN_PENALTY * scatter / math.sqrt(len(values))
