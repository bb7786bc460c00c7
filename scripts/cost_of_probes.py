"""Seconds that each probe takes in one process: python -m scripts.cost_of_probes

The cases are lowbit's. It needs a GPU.
"""

import tempfile
import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import torch

import lowbit
from kernelwatch.measuring.calls import Call, at_size
from kernelwatch.measuring.probing import probe
from kernelwatch.metrics import PROBED
from kernelwatch.metrics.kinds import Session
from kernelwatch.metrics.subject import Subject
from kernelwatch.worker.probes import from_scratch


def main() -> None:
    layer = torch.nn.Linear(4096, 4096, device="cuda", dtype=torch.bfloat16)
    small, large = (layer.weight.new_empty(rows, 4096).normal_() for rows in (16, 8192))
    cast = Call.of(lowbit.quantize_fp8_rowwise, [small], {})
    step = Call.of(lowbit.convert(layer, "fp8_rowwise"), [large.requires_grad_()], {})
    cases = {"cast": cast.workload(backward=False), "layer": step.workload(backward=True)}
    for name, workload in cases.items():
        with tempfile.TemporaryDirectory() as folder:
            afresh = partial(from_scratch, Path(folder), nullcontext, True)
            subject = Subject(
                workload, lambda _: None, partial(at_size, workload), nullcontext, afresh
            )
            for kind in sorted(PROBED, key=lambda kind: list(Session).index(kind.session)):
                started = time.perf_counter()
                probe(kind, subject, lambda _: None)
                print(f"{name:6} {kind.name:14} {time.perf_counter() - started:6.2f} s")


if __name__ == "__main__":
    main()
