"""What an engineer calls a kernel, and which of base's kernels each of head's stands for."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from itertools import product

from kernelwatch_reports.comparison import LaunchedKernel
from kernelwatch_reports.render.formatting import clip

_MAX_LENGTH = 48
# Real signatures say what they are well within this, and a fork's may be megabytes long.
_READ_LENGTH = 2000
_MOST_FUSIONS_COMPARED = 100
_INDUCTOR = re.compile(r"(triton_(?:poi|red|per|tem|for|spl|mor))_fused\w*?(_\d+)?")
_LIBRARY_GEMM = re.compile(r"nvjet|cutlass|xmma|cudnn|(?:volta|turing|ampere)(?=_\w*gemm)")
_TILE = re.compile(r"(\d+x\d+)|cute::tuple<cute::C<(\d{2,3})>, cute::C<(\d{2,3})>, cute::C<\d+> >")
# What torch's generic kernels are instantiated with, most telling first.
_ATEN_OPERATIONS = [
    re.compile(pattern)
    for pattern in (
        r"CUDAFunctor\w*?_(\w+)",
        r"::launch_(\w+?)(?:_scalar|_kernel)?\(",
        r"::(?!gpu_|\w*elementwise|[AB]Unary|Binary)(\w+?)_kernel(?:_cuda|_impl)?(?:<[^()]*>)?\(at::TensorIt",
        r"::(?![AB]Unary|BinaryFunctor)(\w+?)(?:Functor|_functor|Ops|CUDAKernelImpl|KernelImpl)\b",
        r"::(Cat)ArrayBatchedCopy",
        r"::cunn_(SoftMax(?:Backward)?)",
    )
]


def short_name(signature: str) -> str:
    """Such as `aten::div`, `copy`, `nvjet_128x128` or `triton_red_0`."""
    name = signature[:_READ_LENGTH].replace("(anonymous namespace)::", "")
    if generated := _INDUCTOR.fullmatch(name):
        return generated[1] + (generated[2] or "")
    if transfer := re.match(r"Mem(cpy \w+|set)", name):
        return transfer[0].lower().replace("dtod", "on the device")
    if is_eager(name):
        return _aten_name(name)
    if (library := _LIBRARY_GEMM.search(name)) and (tile := _TILE.search(name)):
        return f"{library[0]}_{tile[1] or f'{tile[2]}x{tile[3]}'}"
    return clip(_function(name), _MAX_LENGTH)


def is_eager(signature: str) -> bool:
    """Whether it is one of torch's own kernels, which compiled code would have fused."""
    return signature.removeprefix("void ").startswith("at::native::")


def _aten_name(name: str) -> str:
    found = next(filter(None, (pattern.search(name) for pattern in _ATEN_OPERATIONS)), None)
    operation = found[1] if found else re.sub(r"^vectorized_|_kernel\w*", "", _function(name))
    operation = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", operation.replace("SoftMax", "Softmax")).lower()
    return "copy" if operation.endswith("copy") else clip(f"aten::{operation}", _MAX_LENGTH)


def _function(name: str) -> str:
    """Without its return type, namespaces, template arguments and parameters."""
    bare = re.split(r"[<(]", name.removeprefix("void "), maxsplit=1)[0]
    return bare.rpartition("::")[2].strip() or name


def _family(kernel: LaunchedKernel) -> str:
    """Kernels of one family do one job: a library's GEMMs, or Inductor's of one kind."""
    short = short_name(kernel.name)
    if _LIBRARY_GEMM.search(short):
        return "library GEMM"
    return re.sub(r"_\d+$", "", short).replace("triton_per", "triton_red")


def _short_name(kernel: LaunchedKernel) -> str:
    return short_name(kernel.name)


def _match_fusions(
    base: Sequence[LaunchedKernel], head: Sequence[LaunchedKernel], matched: dict[int, int]
) -> None:
    """Pairs Inductor's kernels that fuse mostly the same operators, the most alike first."""

    def operators(kernels: Sequence[LaunchedKernel], taken: set[int]) -> list[tuple[int, set[str]]]:
        names = ((i, k.name[:_READ_LENGTH]) for i, k in enumerate(kernels) if i not in taken)
        fused = [(i, name.partition("_fused")[2]) for i, name in names if _INDUCTOR.fullmatch(name)]
        return [(i, set(re.findall("[a-z]+", name))) for i, name in fused[:_MOST_FUSIONS_COMPARED]]

    pairs = product(operators(head, set(matched)), operators(base, set(matched.values())))
    shares = [(len(a & b) / len(a | b), new, old) for (new, a), (old, b) in pairs if a & b]
    for share, new, old in sorted(shares, key=lambda each: -each[0]):
        if share >= 0.5 and new not in matched and old not in matched.values():
            matched[new] = old


def match_kernels(
    base: Sequence[LaunchedKernel], head: Sequence[LaunchedKernel]
) -> list[tuple[int | None, int | None]]:
    """Pairs of indices: head's kernels in order, each with base's if any, then base's others."""
    matched: dict[int, int] = {}
    keys: list[Callable[[LaunchedKernel], Hashable]] = [
        lambda kernel: kernel.name,
        lambda kernel: kernel.code_hash or id(kernel),
        # One more kernel in a compiled graph renumbers all those after it.
        lambda kernel: re.sub(r"_\d+$", "", kernel.name[:_READ_LENGTH]),
        _short_name,
        _family,
    ]
    for key in keys:
        if key is _short_name:  # of Inductor's kernels, that keeps only the kind and the number
            _match_fusions(base, head, matched)
        taken = set(matched.values())
        free: dict[Hashable, deque[int]] = defaultdict(deque)
        for index, kernel in enumerate(base):
            if index not in taken:
                free[key(kernel)].append(index)
        for index, kernel in enumerate(head):
            if free and index not in matched and (candidates := free.get(key(kernel))):
                matched[index] = candidates.popleft()
    gone = sorted(set(range(len(base))) - set(matched.values()))
    return [*((matched.get(i), i) for i in range(len(head))), *((i, None) for i in gone)]
