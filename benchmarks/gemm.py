"""The rowwise and grouped GEMMs, beside torch's fp8 op and its bf16 one. Shapes are (M, N, K)."""

import functools
from collections.abc import Callable
from typing import Any

import torch

import lowbit
from kernelwatch import Baseline, KernelBenchmark, gpu_available

Shape = tuple[int, int, int]
Rivals = dict[str, Baseline | Callable[..., Any]]
Tensor = torch.Tensor

if gpu_available():
    ROWWISE = [
        *((m, 4096, 5120) for m in (16, 32, 48, 128, 256, 576, 896, 1440, 2240, 3072, 4096, 5984)),
        *((m, 5120, 2048) for m in (48, 96, 192, 384, 608, 1008, 1536, 2400, 3360, 4224, 5984)),
    ]
    UNTUNED = [(1, 8192, 8192), (200, 7168, 2048), (2000, 14336, 4096)]
    EXACT = [(4096, 4096, 5120), (4096, 7168, 16384)]
    EXACT_GROUPED = [(16384, 8192, 5120)]
    BLOCKWISE = [
        *((m, 4096, 5120) for m in (16, 128, 896)),
        *EXACT,
        (64, 7168, 2048),
        (2000, 14336, 4096),
    ]
    GROUPS = [16, 128]
    GROUPED = [(2048, n, k) for n, k in ((2048, 5120), (5120, 1024), (16384, 5120), (5120, 8192))]
else:
    ROWWISE = UNTUNED = EXACT = EXACT_GROUPED = BLOCKWISE = GROUPED = [(64, 256, 256)]
    GROUPS = [4]


def _data(shape: tuple[int, ...], fp8: bool, device: str) -> Tensor:
    if not fp8:
        return torch.randn(shape, dtype=torch.bfloat16, device=device)
    data = torch.empty(shape, dtype=torch.float8_e4m3fn, device=device)
    # In pieces, as a wide copy of the largest weight would not fit beside its rivals.
    for piece in data.view(-1).split(2**26):
        piece.copy_(torch.empty(len(piece), dtype=torch.bfloat16, device=device).normal_(0, 64))
    return data


def _scale(data: Tensor) -> Tensor:
    return torch.empty((*data.shape[:-1], 1), device=data.device).uniform_(0.01, 0.02)


def _block_scales(data: Tensor, rows: int) -> Tensor:
    *groups, n, k = data.shape
    return torch.empty((*groups, n // rows, k // 128), device=data.device).uniform_(0.01, 0.02)


def _group_sizes(m: int, groups: int, routing: str) -> Tensor:
    """`random` picks experts uniformly. `skewed` follows Zipf's law and leaves half empty."""
    if routing == "even":
        return torch.full((groups,), m // groups)
    source = torch.Generator().manual_seed(0)
    popularity = torch.ones(groups)
    if routing == "skewed":
        rank = 1 + torch.randperm(groups, generator=source)
        popularity = (rank <= groups // 2) / rank
    experts = torch.multinomial(popularity, m, replacement=True, generator=source)
    return torch.bincount(experts, minlength=groups)


def _scaled_mm(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
    return torch._scaled_mm(
        a, b.T, a_scale, b_scale.T, out_dtype=torch.bfloat16, use_fast_accum=True
    )


def _grouped_mm(a: Tensor, w: Tensor, offs: Tensor) -> Tensor:
    return torch._grouped_mm(a, w.mT, offs)


def _scaled_grouped_mm(
    a: Tensor, w: Tensor, offs: Tensor, a_scale: Tensor, w_scale: Tensor
) -> Tensor:
    scales = a_scale.squeeze(-1), w_scale.squeeze(-1)
    return torch._scaled_grouped_mm(
        a, w.mT, *scales, offs, out_dtype=torch.bfloat16, use_fast_accum=True
    )


class _Gemm(KernelBenchmark):
    math = "fp8"
    # Fast accumulation and the rounding to bf16 stay under half of this at the longest K here.
    tolerance = 0.01
    kernel: str

    def call(self, *inputs: Tensor) -> Any:
        return getattr(lowbit, self.kernel)(*inputs)

    def reference(self, *inputs: Tensor) -> Any:
        from lowbit.gemm import reference

        return getattr(reference, self.kernel)(*inputs)

    def flops(self, shape: Shape, *_: object) -> float:
        m, n, k = shape
        return 2 * m * n * k

    def _bytes(self, shape: Shape, weights: int) -> float:
        m, n, k = shape
        row_bytes = k + 4 if self.math == "fp8" else 2 * k
        return (m + weights * n) * row_bytes + 2 * m * n


class Fp8Rowwise(_Gemm):
    params = [ROWWISE]
    param_names = ["shape"]
    kernel = "fp8_gemm"

    def inputs(self, shape: Shape, fp8: bool = True) -> tuple[Tensor, ...]:
        m, n, k = shape
        a, b = _data((m, k), fp8, self.device), _data((n, k), fp8, self.device)
        return (a, b, _scale(a), _scale(b)) if fp8 else (a, b)

    def bytes_moved(self, shape: Shape) -> float:
        return self._bytes(shape, weights=1)

    def baselines(self, shape: Shape) -> Rivals:
        bf16 = Baseline(torch.nn.functional.linear, lambda: self.inputs(shape, fp8=False))
        return {"bf16": bf16, "_scaled_mm": _scaled_mm} if self.device == "cuda" else {}


class UntunedRowwise(Fp8Rowwise):
    """Shapes that no table holds, so that a change to the heuristic is measured too."""

    params = [UNTUNED]


class ExactRowwise(Fp8Rowwise):
    """`fast_accum=False`, beside torch's product that also moves to fp32 every 128 terms."""

    params = [EXACT]

    def call(self, *inputs: Tensor) -> Any:
        return lowbit.fp8_gemm(*inputs, fast_accum=False)

    def baselines(self, shape: Shape) -> Rivals:
        def with_block_scales() -> tuple[Tensor, ...]:
            a, b, *_ = self.inputs(shape)
            return a, b.T, _block_scales(a, 1).T.contiguous().T, _block_scales(b, 128).T

        multiply = functools.partial(torch._scaled_mm, out_dtype=torch.bfloat16)
        peer = Baseline(multiply, with_block_scales)
        return {"block-scaled _scaled_mm": peer} if self.device == "cuda" else {}


class Blockwise(ExactRowwise):
    """A scale for each 1 × 128 of `a` and 128 × 128 of the weight. No table has these shapes."""

    params = [BLOCKWISE]

    def inputs(self, shape: Shape, fp8: bool = True) -> tuple[Tensor, ...]:
        a, b, *_ = super().inputs(shape)
        return a, b, _block_scales(a, 1), _block_scales(b, 128)


class _Grouped(_Gemm):
    params: list[list[Any]] = [GROUPED, GROUPS]
    param_names = ["shape", "groups"]
    kernel = "grouped_gemm"

    def inputs(self, shape: Shape, groups: int, routing: str = "even") -> tuple[Tensor, ...]:
        return self._inputs(shape, groups, routing, fp8=self.math == "fp8")

    def _inputs(self, shape: Shape, groups: int, routing: str, fp8: bool) -> tuple[Tensor, ...]:
        m, n, k = shape
        a, w = _data((m, k), fp8, self.device), _data((groups, n, k), fp8, self.device)
        offs = _group_sizes(m, groups, routing).cumsum(0, dtype=torch.int32).to(self.device)
        return (a, w, offs, _scale(a), _scale(w)) if fp8 else (a, w, offs)

    def bytes_moved(self, shape: Shape, groups: int, routing: str = "even") -> float:
        return self._bytes(shape, int(_group_sizes(shape[0], groups, routing).count_nonzero()))

    def baselines(self, shape: Shape, groups: int, routing: str = "even") -> Rivals:
        if self.device != "cuda":
            return {}
        if self.math == "bf16":
            return {"_grouped_mm": _grouped_mm}
        bf16 = Baseline(_grouped_mm, lambda: self._inputs(shape, groups, routing, fp8=False))
        return {"bf16": bf16, "_scaled_grouped_mm": _scaled_grouped_mm}


class GroupedFp8(_Grouped):
    pass


class ExactGrouped(_Grouped):
    params = [EXACT_GROUPED, GROUPS[:1]]

    def call(self, *inputs: Tensor) -> Any:
        return lowbit.grouped_gemm(*inputs, fast_accum=False)

    def baselines(self, shape: Shape, groups: int, routing: str = "even") -> Rivals:
        return {"fast_accum": lowbit.grouped_gemm} if self.device == "cuda" else {}


class GroupedBlockwise(ExactGrouped):
    def inputs(self, shape: Shape, groups: int, routing: str = "even") -> tuple[Tensor, ...]:
        a, w, offs, *_ = super().inputs(shape, groups, routing)
        return a, w, offs, _block_scales(a, 1), _block_scales(w, 128)

    def baselines(self, shape: Shape, groups: int, routing: str = "even") -> Rivals:
        rowwise = Baseline(lowbit.grouped_gemm, lambda: self._inputs(shape, groups, routing, True))
        return {"rowwise": rowwise} if self.device == "cuda" else {}


class GroupedBf16(_Grouped):
    math = "bf16"


class _Uneven(_Grouped):
    params = [GROUPED[:1], GROUPS, ["random", "skewed"] if gpu_available() else ["skewed"]]
    param_names = ["shape", "groups", "routing"]


class UnevenFp8(_Uneven):
    pass


class UnevenBf16(_Uneven):
    math = "bf16"
