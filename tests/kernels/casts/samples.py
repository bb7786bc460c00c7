"""Inputs that are hard on a cast, every variant of every cast, and bitwise comparison."""

import math

import pytest
import torch

WIDE_DTYPES = [torch.bfloat16, torch.float16, torch.float32]

VARIANTS = {
    "tensorwise": ("fp8_tensorwise", {}),
    "rowwise": ("fp8_rowwise", {}),
    "rowwise-pow2": ("fp8_rowwise", {"pow2": True}),
    "strips": ("fp8_blockwise", {}),
    "squares-pow2": ("fp8_blockwise", {"block": (128, 128), "pow2": True}),
    "dim0": ("mxfp8", {}),
    "dim0-rceil-swizzled": ("mxfp8", {"mode": "rceil", "swizzle": True}),
    "dim1-rceil": ("mxfp8", {"along": "dim1", "mode": "rceil"}),
    "dim1-swizzled": ("mxfp8", {"along": "dim1", "swizzle": True}),
    "nvfp4": ("nvfp4", {}),
    "nvfp4-scaled-swizzled": ("nvfp4", {"tensor_scale": 0.0123, "swizzle": True}),
}


class Cast:
    """One variant, callable on `lowbit`, on its references or on its launchers."""

    def __init__(self, name):
        self.name = name
        self.format, self.options = VARIANTS[name]

    def quantize(self, module, x):
        return getattr(module, f"quantize_{self.format}")(x, **self._options(module, x.device))

    def dequantize(self, module, data, scales, dtype=torch.float32):
        function = getattr(module, f"dequantize_{self.format}", None) or module.dequantize_fp8
        options = self._options(module, data.device)
        options = {k: v for k, v in options.items() if k not in ("pow2", "mode")}
        return function(data, scales, **options, dtype=dtype)

    def orient(self, x):
        """x, laid so that this cast's blocks run along what was its last dimension."""
        return x.mT.contiguous() if self.options.get("along") == "dim1" else x

    def _options(self, module, device):
        options = dict(self.options)
        if "tensor_scale" in options:
            options["tensor_scale"] = torch.full((), options["tensor_scale"], device=device)
        if "block" in options and module.__name__ != "lowbit":
            options["rows"] = options.pop("block")[0]
        return options


def each_cast(*prefixes):
    names = [name for name in VARIANTS if not prefixes or name.startswith(prefixes)]
    return pytest.mark.parametrize("cast", [Cast(name) for name in names], ids=names)


def normal(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(dtype)


def every_value(dtype):
    """All 65,536 values of a 16-bit type. For fp32, bf16's, each moved by at most one ulp."""
    bits = torch.arange(2**16, dtype=torch.int32)
    if dtype == torch.float32:
        nudge = torch.randint(-1, 2, bits.shape, generator=torch.Generator().manual_seed(0))
        return ((bits << 16) + nudge.int()).view(dtype)
    return bits.to(torch.int16).view(dtype)


def hard_rows(dtype):
    """Rows of 128: every value among its neighbours, then ties, zeros and non-finite values."""
    # With 448, or 6, in every block the multiplier is 1, so these steps land on every tie.
    e4m3_ties = torch.cat([torch.arange(-64, 64) * 2.0**power for power in range(-11, 3)])
    e4m3_ties[::16] = 448
    e2m1_ties = (torch.arange(256) % 49 - 24) / 4
    e2m1_ties[::16] = 6
    special = normal(16, 128, dtype=torch.float32)
    special[0], special[1], special[2, :32] = 0.0, -0.0, 0.0
    special[3, 5], special[4, 40], special[5, 127] = math.nan, math.inf, -math.inf
    special[6, :3] = torch.tensor([math.inf, -math.nan, -0.0])
    rest = torch.cat([e4m3_ties, e2m1_ties, special.flatten()]).to(dtype)
    return torch.cat([every_value(dtype), rest]).view(-1, 128)


def assert_same_bits(actual, expected):
    for got, want in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        integer = {1: torch.uint8, 2: torch.int16, 4: torch.int32}[got.element_size()]
        got, want = got.view(integer), want.view(integer).to(got.device)
        if not torch.equal(got, want):
            torch.testing.assert_close(got, want, rtol=0, atol=0)


def assert_same_values(actual, expected):
    """Bit for bit, but for the payload of a NaN, which differs from processor to processor."""
    assert_same_bits(*([t.masked_fill(t.isnan(), math.nan)] for t in (actual, expected)))
