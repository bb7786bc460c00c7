"""All of a worker's checks, in this process."""

from kernelwatch.measuring.measure import measure


def checked(workload, samples=1):
    return measure(workload, samples=samples, fall_back=lambda problem: None)
