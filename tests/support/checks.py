"""All of a worker's checks, in this process."""

from kernelwatch.timing.checking import check_output
from kernelwatch.timing.errors import NotCapturable
from kernelwatch.timing.timed_outputs import check_timed_outputs
from kernelwatch.timing.timers import build_timer


def checked(workload, samples=1):
    check = check_output(workload)
    try:
        timer = build_timer(workload)
    except NotCapturable:
        timer = build_timer(workload, capture=False)
    for _ in range(samples):
        timer.sample()
    check_timed_outputs(timer.rotation, timer.timed_outputs(), check)
    return check
