"""Comparisons for the tests of what reads one."""

import itertools
import random
from pathlib import Path

import msgspec

from kernelwatch_reports.comparison import (
    Case,
    Comparison,
    Device,
    Failure,
    LaunchedKernel,
    Metric,
    Notice,
    Revision,
    Side,
    Work,
)

BASE = "b" * 40
HEAD = "a" * 40
GPU = Device(
    kind="gpu",
    name="NVIDIA H100 80GB HBM3",
    versions={"torch": "2.11.0", "triton": "3.6.0"},
    bandwidth_ceiling=3e12,
    flops_ceilings={"bf16": 7e14, "fp8": 1.4e15},
)
TRACEBACK = (
    'Traceback (most recent call last):\n  File "gemm.py", line 7, in call\n'
    "RuntimeError: out of resource: shared memory"
)


def comparison(*cases, **fields):
    defaults = {"base": Revision(commit=BASE), "head": Revision(commit=HEAD)}
    return Comparison(schema=1, cases=list(cases), **{**defaults, **fields})


def stored(name):
    """A comparison that was measured on an H100."""
    path = Path(__file__).parents[1] / "reports/render/h100" / f"{name}.json"
    return msgspec.json.decode(path.read_bytes(), type=Comparison)


def side(seconds, processes=4, **fields):
    noise = random.Random(seconds)
    centres = [seconds * noise.gauss(1, 0.002) for _ in range(processes)]
    samples = [[centre * noise.gauss(1, 0.002) for _ in range(9)] for centre in centres]
    return Side(value=seconds, samples=samples, **fields)


def timed(name, verdict, ratio, shape="(4096, 4096)", seconds=18e-6, **fields):
    defaults = {
        "interval": (ratio - 0.005, ratio + 0.005),
        "base": side(seconds),
        "head": side(seconds * ratio),
        "threshold": 0.01,
        "timer": "graph",
    }
    return Case(
        name=f"{name}.track_time",
        params={"shape": shape},
        verdict=verdict,
        ratio=ratio,
        unit="seconds",
        **{**defaults, **fields},
    )


def every_kind():
    """One case of each verdict, with every optional field in use somewhere."""
    cast = {"name": "_cast", "grid": [4096, 1, 1], "shared_memory": 2048, "config": "num_warps=4"}
    before = [LaunchedKernel(**cast, seconds=18e-6, registers=40, spills=0, code_hash="1")]
    after = [
        LaunchedKernel(**cast, seconds=17.5e-6, registers=64, spills=8, code_hash="2"),
        LaunchedKernel(name="fill_zeros", seconds=1.27e-6, grid=[8, 1, 1]),
    ]
    memory = Metric(
        name="peak_memory", unit="bytes", base=2**20, head=2**21, ratio=2.0, verdict="slower"
    )
    crash = Side(failure=Failure(message="out of shared memory", details=TRACEBACK))
    return comparison(
        timed("casts.Fp8", "unchanged", 1.002, work=Work(bytes=5e7)),
        timed("casts.Fp8", "unchanged", 0.999, "(16, 4096)", 1.7e-6, metrics=[memory]),
        timed("casts.Nvfp4", "slower", 1.021, "(16, 4096)", 1.9e-6, edited=True),
        timed(
            "casts.Nvfp4",
            "slower",
            1.043,
            base=side(18e-6, 8, kernels=before),
            head=side(18e-6 * 1.043, 8, kernels=after, speedups={"torch.compile": 2.5}),
            work=Work(bytes=4.3e7),
            reproduce="kernelwatch continuous main HEAD -b 'Nvfp4.*4096, 4096'",
        ),
        timed("gemm.Fp8", "faster", 0.8, seconds=450e-6, work=Work(flops=4.4e11, math="fp8")),
        timed("gemm.Fp8", "inconclusive", 1.015, "(16, 8192)", reason="the budget ran out"),
        timed("gemm.Mx", "wrong", 0.5, reason="relative error 0.31, above 0.01"),
        Case(name="gemm.Wide.track_time", verdict="broken", head=crash),
        Case(name="old.time_load", verdict="broken", preexisting=True, reason="no such file"),
        Case(name="old.time_save", verdict="fixed", notes=["timed with events"]),
        Case(name="norm.time_new", verdict="added", unit="seconds", head=side(3e-3)),
        Case(name="norm.time_old", verdict="removed"),
        Case(name="norm.time_sm100", verdict="skipped", reason="needs Blackwell"),
        base=Revision(commit=BASE, label="main", subject="Tune the rowwise cast"),
        head=Revision(commit=HEAD, subject="Fuse the scale into the nvfp4 cast"),
        device=GPU,
        false_alarm_bound=0.01,
        warnings=[Notice(message="Another process used the GPU.", remedy="Stop it and rerun.")],
        left_out=["attention.Decode.track_time"],
        duration=42.0,
    )


def every_doubt():
    """All that a report can say of a case besides its verdict."""
    changed = {
        "output_differs": True,
        "notes": ["Its output differs from base's in 3 of 64 blocks."],
    }
    reshaped = {"inputs_differ": True, "reason": "Input 1 is bfloat16 on base and float32 on head."}
    return comparison(
        *(timed("casts.Same", "unchanged", 1.013, f"({n}, 64)", identical=True) for n in (1, 2)),
        timed("casts.Edited", "unchanged", 1.001, measured_because="The sides' outputs differ."),
        timed("casts.Approximate", "faster", 0.5, **changed),
        Case(name="casts.Widened.track_time", verdict="inconclusive", **reshaped),
        timed("gemm.Racy", "unchanged", 1.0, flaky=True, notes=["1 of 8 processes failed."]),
        timed("gemm.Deleted", "slower", 1.2, dropped=True, excused=True),
        Case(name="gemm.Gone.track_time", verdict="removed", required=True),
        timed("bench.py::cublas", "unchanged", 1.002, peer=True),
        device=GPU,
        warnings=[Notice(message="Head raises factor for gemm.Racy.", loosened=True)],
        error="Shard 2 of 4 is missing.",
    )


def several_harms():
    """One sweep that holds a harm of each kind, with its mildest cases first."""

    def cost(name, unit, base, head, **fields):
        verdict, ratio = "slower" if head > base else "unchanged", head / base if base else None
        return Metric(
            name=name, unit=unit, base=base, head=head, ratio=ratio, verdict=verdict, **fields
        )

    def launch(factor):
        return cost("launch_time", "seconds", 2e-5, factor * 2e-5)

    def tiled(rows, launches):
        return {"kernels": [LaunchedKernel(name="k", config=f"ROWS={rows}", launches=launches)]}

    sync = cost("syncs", "", 0, 1, blocking=True, cause="The new one is at `ops.py:12`.")
    kinds = {
        "same": ("unchanged", 1.0, {"identical": True, "metrics": [launch(1)]}),
        "wrapped": ("unchanged", 1.0, {"metrics": [launch(1.29)]}),
        "queried": ("unchanged", 1.0, {"metrics": [launch(10.7)]}),
        "synced": ("unchanged", 1.0, {"metrics": [sync]}),
        "copied": ("slower", 1.266, {"interval": (1.265, 1.267), "output_differs": True}),
        "retiled": ("slower", 2.06, {"metrics": [cost("peak_memory", "bytes", 2**20, 2**21)]}),
        "racy": ("wrong", 0.9, {"reason": "Call 5 is off."}),
    }
    cases = [
        timed("suite.Hard", v, ratio, name, **more) for name, (v, ratio, more) in kinds.items()
    ]
    cases[-2].base, cases[-2].head = side(18e-6, **tiled(64, 1)), side(37e-6, **tiled(8, 2))
    return comparison(*cases, device=GPU)


def many(count, slower):
    """`count` cases, of which the first `slower` are ever slower."""
    sides = {"base": side(18e-6), "head": side(18.2e-6), "work": Work(bytes=4.3e7)}
    cases = [
        Case(
            name=f"casts.Family{index % 40}.track_time",
            params={"shape": f"({index}, 4096)"},
            verdict="slower" if index < slower else "unchanged",
            ratio=(ratio := 1.02 + index / 1000 if index < slower else 1.001),
            interval=(ratio - 0.004, ratio + 0.004),
            unit="seconds",
            **sides,
        )
        for index in range(count)
    ]
    return comparison(*cases, device=GPU, false_alarm_bound=0.01)


def sweep(ratio_of, name="gemm.Grouped", **axes):
    """A case for each combination of values, with the verdict that its ratio calls for."""
    cases = []
    for values in itertools.product(*axes.values()):
        ratio = ratio_of(*values)
        verdict = "slower" if ratio > 1.01 else "faster" if ratio < 0.99 else "unchanged"
        cases.append(case := timed(name, verdict, ratio))
        case.params = dict(zip(axes, map(repr, values), strict=True))
    return cases


def retiled():
    """210 cases that are slower up to 512 tokens and faster above, in no order."""
    tokens = [int(16 * 2 ** (step / 2)) for step in range(21)]
    cases = sweep(
        lambda m, n: 1.45 - m / 2000 - n / 1e5 if m <= 512 else 0.95 - m / 1e5 - n / 1e6,
        tokens=tokens,
        hidden=range(1024, 10241, 1024),
    )
    random.Random(0).shuffle(cases)
    return comparison(*cases, device=GPU)
