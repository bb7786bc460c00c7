"""Compare kernelwatch's step detection with asv's, on planted steps.

Both get the same seeded series and the same threshold. A step counts as found if one of its
direction is reported within two commits of it. Every other report is false.
"""

import argparse
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from asv.step_detect import detect_steps

from kernelwatch.history.detection.changes import analyse
from kernelwatch.history.detection.noise import Floats

THRESHOLD = 0.01
TOLERANCE = 2

Found = list[tuple[int, bool]]  # the index, and whether the value rose


@dataclass(frozen=True)
class Scenario:
    name: str
    steps: list[float] = field(default_factory=list)
    noise: float = 0.01
    kind: str = "normal"
    points: int = 200
    gap: int | None = None  # between the first two steps; by default they are far apart

    def draw(self, random: np.random.Generator) -> tuple[Floats, Found]:
        noise = random.normal(size=self.points)
        if self.kind == "heavy":
            noise = random.standard_t(3, self.points)
        elif self.kind == "correlated":
            for index in range(1, self.points):
                noise[index] = 0.5 * noise[index - 1] + math.sqrt(0.75) * noise[index]
        logarithms = noise * self.noise
        if self.kind == "spiky":
            logarithms += (random.random(self.points) < 0.03) * random.uniform(
                0.1, 0.5, self.points
            )
        slot = self.points // max(len(self.steps), 1)
        margin = slot // 5
        places = [
            n * slot + int(random.integers(margin, slot - margin)) for n in range(len(self.steps))
        ]
        if self.gap:
            places[1] = places[0] + self.gap
        for place, size in zip(places, self.steps, strict=True):
            logarithms[place:] += math.log1p(size)
        return 1e-5 * np.exp(logarithms), [
            (p, s > 0) for p, s in zip(places, self.steps, strict=True)
        ]


SCENARIOS = [
    Scenario("No step"),
    Scenario("No step, 3% of points spike", kind="spiky"),
    Scenario("No step, heavy tails", kind="heavy"),
    Scenario("No step, correlated noise", kind="correlated"),
    Scenario("15% step", [0.15]),
    Scenario("3% step", [0.03]),
    Scenario("1.5% step", [0.015]),
    Scenario("2% step, 0.3% noise", [0.02], noise=0.003),
    Scenario("3% step, spikes", [0.03], kind="spiky"),
    Scenario("3% step, heavy tails", [0.03], kind="heavy"),
    Scenario("3% step, correlated noise", [0.03], kind="correlated"),
    Scenario("30% step, then 3%", [0.3, 0.03]),
    Scenario("10% step, reverted 4 commits later", [0.1, -0.091], gap=4),
    Scenario("Eight steps of 4%, 1,000 commits", [0.04, 0.04, -0.04, 0.04] * 2, points=1000),
    Scenario("5% step, 20 commits", [0.05], points=20),
    Scenario("10% step, 10 commits", [0.1], points=10),
]


def with_kernelwatch(values: Floats) -> Found:
    return [(s.index, s.worse) for s in analyse(values, THRESHOLD).steps if not s.provisional]


def with_asv(values: Floats) -> Found:
    """asv's stretches. Those of one point are dropped, as its list of regressions drops them."""
    stretches = [s for s in detect_steps(values.tolist()) if s[1] - s[0] > 1]
    return [
        (after[0], after[2] > before[2])
        for before, after in pairwise(stretches)
        if abs(math.log(after[2] / before[2])) >= math.log1p(THRESHOLD)
    ]


def score(
    detector: Callable[[Floats], Found], series: list[tuple[Floats, Found]]
) -> tuple[int, int]:
    found = false = 0
    for values, planted in series:
        reported = detector(values)
        hits = sum(
            any(abs(index - place) <= TOLERANCE and up == rose for index, up in reported)
            for place, rose in planted
        )
        found, false = found + hits, false + len(reported) - hits
    return found, false


def creep_flagged(rise: float, noise: float, trials: int, random: np.random.Generator) -> int:
    ramp = np.linspace(0, math.log1p(rise), 200)
    series = (np.exp(ramp + random.normal(0, noise, 200)) for _ in range(trials))
    return sum(analyse(values, THRESHOLD).creep is not None for values in series)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200, help="series for each scenario")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    random = np.random.default_rng(options.seed)
    detectors = (with_kernelwatch, with_asv)
    print("| Scenario | Planted | kernelwatch found | false | asv found | false |")
    print("|---|--:|--:|--:|--:|--:|")
    for scenario in SCENARIOS:
        series = [scenario.draw(random) for _ in range(options.trials)]
        cells = [len(scenario.steps) * options.trials]
        for detector in detectors:
            cells += score(detector, series)
        print(f"| {scenario.name} | {' | '.join(map(str, cells))} |", flush=True)
    for rise, noise in ((0, 0.01), (0.02, 0.003), (0.03, 0.01), (0.1, 0.01)):
        flagged = creep_flagged(rise, noise, options.trials, random)
        print(f"Creep of {rise:.0%} at {noise:.1%} noise: flagged in {flagged} of {options.trials}")


if __name__ == "__main__":
    main()
