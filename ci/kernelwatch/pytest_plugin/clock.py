"""How device times get into pytest-benchmark, which reads a clock before and after each round."""

from collections.abc import Callable

# An option that only `kernelwatch continuous` sets. It holds the GPU's lock itself, and it
# chooses one timer for both sides.
MAY_CAPTURE = "kernelwatch_may_capture"
# Another: whether this process checks the output.
CHECKS = "kernelwatch_checks"


class SampleClock:
    """It stands still, but for the time that each sample adds."""

    __name__ = "kernelwatch"  # what the results call their timer

    def __init__(self) -> None:
        self.seconds = 0.0

    def add(self, take_sample: Callable[[], float]) -> None:
        self.seconds += take_sample()

    def __call__(self) -> float:
        return self.seconds

    def __repr__(self) -> str:
        return self.__name__
