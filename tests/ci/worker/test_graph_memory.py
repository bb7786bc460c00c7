"""A graph that does not fit, acted out on the CPU. test_on_gpu.py has a real one."""

from support.projects import Project

BENCHMARKS = """
import torch
from kernelwatch import KernelBenchmark
from kernelwatch.timing.errors import GraphOutOfMemory
from kernelwatch.measuring import measure

build_timer = measure.build_timer

def build_in_little_memory(workload, capture):
    if workload.first_inputs() == ("call",):
        raise torch.OutOfMemoryError("CUDA out of memory")
    if capture:
        raise GraphOutOfMemory("CUDA out of memory")
    return build_timer(workload)

measure.build_timer = build_in_little_memory

class TooLarge(KernelBenchmark):
    params = ["graph", "call"]
    factor = 100
    def inputs(self, part): return (part,)
    def call(self, part): return part
"""


def test_a_graph_too_large_falls_back_but_a_call_too_large_is_broken(tmp_path):
    project = Project(tmp_path).pull_request({"benchmarks/b.py": BENCHMARKS}, {})
    project.environment["CUDA_VISIBLE_DEVICES"] = ""
    graph, call = project.continuous("main", "HEAD").cases.values()
    assert graph["verdict"] == "unchanged"
    assert graph["notes"] == [
        "It cannot be captured in a CUDA graph (the graph does not fit in the GPU's memory). "
        "Timed with events instead."
    ]
    assert call["verdict"] == "broken" and not call.get("notes")
