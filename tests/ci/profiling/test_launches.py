import torch

from kernelwatch.profiling.launches import summarise_launches, summarise_trace
from kernelwatch.profiling.triton_kernels import TritonLaunch, describe_argument


def test_a_trace_is_summarised_for_each_kernel_between_the_markers():
    mark = ("at::cuda::spin_kernel(long)", 1)
    launches = []
    for cast in (10, 12, 50):
        launches += [("eviction", 40), mark, ("cast", cast), ("scale", 1), ("scale", 2), mark]
    facts = {"grid": [8, 1, 1], "block": [128, 1, 1], "registers per thread": 32}
    events = [
        {"cat": "kernel", "name": name, "dur": duration, "ts": position, "args": facts}
        for position, (name, duration) in enumerate(launches)
    ]
    events.append({"cat": "cuda_runtime", "name": "cudaLaunchKernel", "dur": 5, "ts": 2.5})
    kernels = summarise_trace(events[::-1])
    assert [(k["name"], k["launches"], k["seconds"]) for k in kernels] == [
        ("cast", 1, 12e-6),
        ("scale", 2, 3e-6),
    ]
    assert (kernels[0]["grid"], kernels[0]["registers"]) == ([8, 1, 1], 32)


def test_a_kernel_is_credited_to_the_torch_call_that_the_users_code_made():
    def event(category, name, start, length, identity, **facts):
        facts["External id"] = identity
        return {"cat": category, "name": name, "ts": start, "dur": length, "tid": 1, "args": facts}

    inputs = {
        "Input type": ["c10::BFloat16", "c10::BFloat16", "Scalar"],
        "Input Dims": [[8, 4], [8, 4], []],
        "Input Strides": [[4, 1], [1, 8], []],
        "Concrete Inputs": ["", "", "False"],
    }
    (kernel,) = summarise_trace(
        [
            event("cpu_op", "aten::empty", 0, 1, 1),
            event("cpu_op", "aten::copy_", 3, 2, 3, **inputs),
            event("cpu_op", "aten::contiguous", 2, 5, 2),
            event("kernel", "at::cuda::spin_kernel(long)", 10, 1, 0),
            event("kernel", "copy", 11, 1, 3),
            event("kernel", "at::cuda::spin_kernel(long)", 12, 1, 0),
        ]
    )
    assert kernel["operator"] == "aten::contiguous"
    assert list(kernel["arguments"].values()) == [
        "bfloat16[8×4]",
        "bfloat16[8×4] strides (1, 8)",
        "False",
    ]


def test_an_argument_is_described_by_what_is_the_same_in_every_process():
    x = torch.zeros(4, 64)
    assert [describe_argument(value) for value in (x, x.T, x[0, 1:], (2, None), object())] == [
        "float32[4×64]",
        "float32[64×4] strides (1, 64)",
        "float32[63] unaligned",
        "(2, None)",
        "object",
    ]


def test_many_launches_of_one_kernel_keep_only_their_first_values():
    launches = [TritonLaunch("k", "N=1", {"step": str(n), "size": "8"}, n, None) for n in range(99)]
    summary = summarise_launches(launches)
    assert summary["arguments"] == {"step": "0; 1; 2; 3; …", "size": "8"}
    assert (summary["config"], summary["spills"]) == ("N=1", 98)
