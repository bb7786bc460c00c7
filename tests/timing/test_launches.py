from kernelwatch.timing.launches import summarise_trace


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
