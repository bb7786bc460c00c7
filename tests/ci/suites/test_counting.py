"""Which numbers grow with a call's rows."""

from dataclasses import dataclass, replace

import pytest
import torch

from kernelwatch.measuring.calls import Call
from kernelwatch.suites.tests.counting import counts_of
from kernelwatch.tensors.axes import ALL_ROWS


@dataclass(frozen=True)
class Config:
    steps: int
    rows: int


class Flat(torch.nn.Module):
    def __init__(self, rows):
        super().__init__()
        self.rows = rows

    def forward(self, x):
        return x.view(self.rows, -1).softmax(1)


def scan(x, rows):
    out = torch.empty_like(x)
    out[:rows] = x[:rows].cumsum(0)
    return out


def double_(x, rows):
    x[:rows] *= 2


def longest_first(x, offsets, longest):
    return x[offsets[0] : offsets[0] + longest] + 1


def at(size, function, *args, **kwargs):
    call = Call.of(function, (torch.randn(6, 6), *args), kwargs)
    workload = replace(call, counts=counts_of(call, (0, 12))).workload(size, backward=False)
    return workload.first_inputs()


@pytest.mark.parametrize(
    ("function", "given", "grown"),
    [
        (lambda x, rows: x[:rows] + 1, [6], [60]),
        (lambda x, rows: x[:rows].sum(), [6], [60]),
        (lambda x, n: x.flatten()[:n].neg(), [36], [360]),
        (lambda x, rows, columns: x[:rows, :columns] + 1, [6, 6], [60, 6]),
        (lambda x, shape: x.view(shape) + 1, [(6, 6)], [(60, 6)]),
        (lambda x, shape: x.view(shape) + 1, [torch.Size([6, 6])], [(60, 6)]),
        (lambda x, own: x[: own["rows"]] + 1, [{"rows": 6}], [{"rows": 60}]),
        (lambda x, own: x[: own.rows] + own.steps, [Config(6, 6)], [Config(6, 60)]),
        (scan, [6], [60]),
        (double_, [6], [60]),
        # These equal the rows by chance.
        (lambda x, k: x.topk(k, 0).values.sum(), [6], [6]),
        (lambda x, power: x.cumsum(0) ** power, [6], [6]),
        (lambda x, n: torch.dropout(x, 1 / n, True), [6], [6]),
        (lambda x, block: x + 1, [6], [6]),
    ],
)
def test_a_number_grows_only_if_the_added_rows_need_it(function, given, grown):
    assert list(at((0, 60), function, *given)[1:]) == grown


def test_a_modules_own_number_grows_in_a_copy():
    module = Flat(6)
    assert (at((0, 60), module)[0].rows, module.rows) == (60, 6)


def test_the_longest_sequence_grows_with_the_offsets():
    _, offsets, longest = at((0, 60), longest_first, torch.tensor([0, 4, 6]), 4)
    assert (offsets.tolist(), longest) == ([0, 40, 60], 40)


def test_a_number_follows_the_width_unless_it_counts_rows():
    assert at((-1, 9), lambda x, shape: x.view(shape) + 1, shape=(6, 6))[1] == (6, 9)


def test_packed_values_grow_with_their_scales_and_their_shape():
    def unpack(packed, scales, block, shape):
        values = torch.stack([packed >> 4, packed & 15], 1).view(-1, block)
        return (values * scales[:, None]).view(shape)

    call = Call.of(unpack, (torch.arange(64).byte(), torch.rand(8), 16, (4, 32)), {})
    call = replace(call, counts=counts_of(call, (ALL_ROWS, 16)))
    packed, scales, *numbers = call.workload((ALL_ROWS, 80), backward=False).first_inputs()
    assert (len(packed), len(scales), numbers) == (640, 80, [16, (40, 32)])
