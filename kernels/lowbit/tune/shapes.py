"""Shapes as they are written on the command line: OP:GxNxK:M,M..."""

import re

from lowbit.gemm.checks import MAX_GROUPS, MAX_SIZE
from lowbit.gemm.problem import OPS, Problem

_EXAMPLES = (
    "rowwise:4096x5120:16,128 (N x K, then each M) or grouped_fp8:16x2048x5120:2048 (G first)"
)
_SIZE = "[0-9]{1,12}"


def parse_shapes(text: str) -> list[Problem]:
    found = re.fullmatch(rf"(\w+):({_SIZE}(?:x{_SIZE})*):({_SIZE}(?:,{_SIZE})*)", text)
    if not found:
        raise ValueError(f"cannot read the shape {text!r}. Write it as {_EXAMPLES}.")
    op = next((op for op in OPS if op == found[1]), None)
    if op is None:
        raise ValueError(f"{found[1]!r} is not a kernel. Use one of {', '.join(OPS)}.")
    sizes = ([1] if op == "rowwise" else []) + [int(size) for size in found[2].split("x")]
    if len(sizes) != 3:
        raise ValueError(f"{text!r} has the wrong number of sizes. Write it as {_EXAMPLES}.")
    g, n, k = sizes
    ms = [int(m) for m in found[3].split(",")]
    if not all(0 < size <= MAX_SIZE for size in (n, k, *ms)) or not 0 < g <= MAX_GROUPS:
        raise ValueError(f"in {text!r}, sizes must be from 1 to 2**30, and G at most {MAX_GROUPS}.")
    if n % 16 or k % 16:
        raise ValueError(f"in {text!r}, N and K must be multiples of 16.")
    return [Problem(op, g, n, k, m) for m in ms]
