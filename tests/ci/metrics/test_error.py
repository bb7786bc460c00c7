import pytest
import torch
from torch.nn import functional

from kernelwatch.internals.allocator import empty_tensors
from kernelwatch.metrics.error import ERROR
from kernelwatch.timing.workload import Workload
from support.probed import compared, figure_of


def matrices(dtype=torch.float32):
    return torch.randn(48, 512).to(dtype), torch.randn(512, 40).to(dtype)


def halves():
    return matrices(torch.bfloat16)


def in_tf32(a, b):
    return (a.float().view(torch.int32) & -8192).view(torch.float32).to(a.dtype) @ b


def in_steps(a, b, kept):
    total = torch.zeros(len(a), b.shape[1], dtype=kept)
    for left, right in zip(a.split(16, 1), b.split(16), strict=True):
        total = (total + left.float() @ right.float()).to(kept)
    return total.to(a.dtype)


def only_float32(function):
    def refusing(a, b):
        assert a.dtype == torch.float32
        return function(a, b)

    return refusing


def wide_product(a, b):
    return a.float() @ b.float()


def rounded_at_random(a, b):
    bits = wide_product(a, b).view(torch.int32)
    noisy = (bits + torch.randint_like(bits, 1 << 16)) & -65536
    return noisy.view(torch.float32).to(a.dtype)


def rows():
    return (torch.randn(32, 256),)


def unshifted_softmax(x):
    return x.exp() / x.exp().sum(-1, keepdim=True)


def normed_in_one_pass(x):
    mean = x.mean(-1, keepdim=True)
    return (x - mean) * ((x * x).mean(-1, keepdim=True) - mean * mean + 1e-5).rsqrt()


def logits():
    return torch.randn(64, 500).bfloat16(), torch.randint(500, (64,))


def loss_gradient(x, labels, rounds_early=False):
    chances = x.float().softmax(-1)
    chances = chances.to(x.dtype) if rounds_early else chances
    return (chances - functional.one_hot(labels, x.shape[1])).to(x.dtype)


def error(inputs, base, head, reference=None):
    return compared("error", *(Workload(inputs, f, reference=reference) for f in (base, head)))


@pytest.mark.parametrize(
    ("inputs", "base", "head", "reference"),
    [
        (matrices, torch.mm, in_tf32, torch.mm),
        (matrices, torch.mm, in_tf32, None),
        (matrices, only_float32(torch.mm), only_float32(in_tf32), None),
        (rows, lambda x: x.abs().sum(), lambda x: x.bfloat16().abs().sum().to(x.dtype), None),
        (halves, torch.mm, lambda a, b: in_steps(a, b, a.dtype), None),
        (halves, torch.mm, lambda a, b: in_steps(a, b, torch.bfloat16), None),
        (halves, torch.mm, lambda a, b: in_steps(a, b, torch.bfloat16), torch.mm),
    ],
)
def test_several_times_the_error_blocks_inside_the_tolerance(inputs, base, head, reference):
    metric = error(inputs, base, head, reference)
    assert (metric.verdict, metric.blocking) == ("slower", True)
    assert metric.cause.startswith("It is in `output`.")
    assert metric.head < 1e-2


@pytest.mark.parametrize(
    ("inputs", "base", "head", "values"),
    [
        (rows, lambda x: x.softmax(-1), unshifted_softmax, "large"),
        (lambda: 0.05 * rows()[0], lambda x: x.softmax(-1), unshifted_softmax, "large"),
        (
            rows,
            lambda x: x.var(-1, correction=0),
            lambda x: (x * x).mean(-1) - x.mean(-1) ** 2,
            "constant",
        ),
        (rows, lambda x: functional.layer_norm(x, [256]), normed_in_one_pass, "constant"),
        (logits, loss_gradient, lambda *given: loss_gradient(*given, True), "dominant"),
    ],
)
def test_a_head_that_only_harder_values_show_up_blocks(inputs, base, head, values):
    metric = error(inputs, base, head)
    assert metric.verdict == "slower" and values in metric.cause


@pytest.mark.parametrize("reference", [None, torch.mm])
@pytest.mark.parametrize(
    ("inputs", "base", "head"),
    [
        (matrices, torch.mm, lambda a, b: in_steps(a, b, torch.float32)),
        (matrices, in_tf32, torch.mm),
        (matrices, only_float32(in_tf32), only_float32(torch.mm)),
        (halves, lambda a, b: in_steps(a, b, torch.bfloat16), torch.mm),
        (halves, torch.mm, rounded_at_random),
    ],
)
def test_another_order_or_rounding_and_a_gain_are_no_loss(inputs, base, head, reference):
    metric = error(inputs, base, head, reference)
    assert metric is None or metric.verdict in ("unchanged", "faster")


@pytest.mark.parametrize("seed", range(4))
def test_a_long_sum_that_cancels_may_be_reordered(seed):
    def inputs():
        values = torch.randn(20_000, generator=torch.Generator().manual_seed(seed))
        return values - values.mean() * 0.99

    def in_order(x):
        return torch.tensor(x.numpy().cumsum()[-1])

    assert error(inputs, torch.sum, in_order).verdict == "unchanged"


def test_values_on_which_base_fails_too_are_not_held_against_head():
    assert error(rows, unshifted_softmax, lambda x: unshifted_softmax(x)).verdict == "unchanged"


@pytest.mark.parametrize(
    ("structured", "head"),
    [
        (torch.tril, lambda a, b: a.tril() @ b),
        (lambda a: a + a.T, lambda a, b: a.T @ b),
        (lambda a: -a.abs(), lambda a, b: -a.abs() @ b),
    ],
)
def test_head_may_rely_on_the_structure_of_its_inputs(structured, head):
    def inputs():
        return structured(torch.randn(64, 64)), torch.randn(64, 64)

    assert error(inputs, torch.mm, head, torch.mm).verdict == "unchanged"


@pytest.mark.parametrize("reference", [None, torch.clone])
def test_rounding_at_random_to_a_coarse_grid_is_no_loss(reference):
    def at_random(x):
        return (16 * x + torch.rand_like(x)).floor() / 16

    assert error(rows, lambda x: (16 * x).round() / 16, at_random, reference) is None


def test_so_is_rounding_with_a_generator_of_its_own():
    source = torch.Generator().manual_seed(0)

    def at_random(x):
        return (16 * x + torch.rand(x.shape, generator=source)).floor() / 16

    assert error(rows, lambda x: (16 * x).round() / 16, at_random) is None


def test_noise_that_a_wider_type_draws_otherwise_is_no_error():
    base, head = (lambda x: x + torch.randn(x.shape) / 99), (lambda x: x + torch.randn_like(x) / 99)
    assert error(rows, base, head) is None


def test_a_cache_of_the_latest_weight_is_not_blamed_for_other_values():
    packed = {}

    def with_cache(a, b):
        if packed.get("key") != (key := (b.data_ptr(), b._version)):
            packed.update(key=key, weight=b.t().contiguous())
        return a @ packed["weight"].t()

    assert error(matrices, torch.mm, with_cache).verdict == "unchanged"


def test_a_weight_that_is_packed_once_is_not_blamed_for_other_values():
    weight, packed = matrices()[1], {}

    def with_cache(a, b):
        return a @ packed.setdefault(b.dtype, b.t().contiguous()).t()

    assert error(lambda: (matrices()[0], weight), torch.mm, with_cache).verdict == "unchanged"


def test_a_closures_tensors_and_modules_are_widened_and_come_back():
    x, layer = torch.randn(48, 512), torch.nn.Linear(512, 40, bias=False)
    before = x.clone()
    calls = (lambda _: layer(x), lambda _: in_tf32(x, layer.weight.t()))
    metric = compared("error", *(Workload(lambda: x, f, fixed_inputs=True) for f in calls))
    assert metric.verdict == "slower" and 0 < metric.base < 1e-6
    assert torch.equal(x, before) and layer.weight.dtype == torch.float32


@pytest.mark.parametrize("call", [torch.neg, torch.argmax])
def test_a_lower_precision_for_the_whole_process_counts_where_the_case_does_not_use_it(call):
    workload = Workload(rows, call)
    base = figure_of("error", workload)["error"]
    torch.set_float32_matmul_precision("high")
    try:
        head = figure_of("error", workload)["error"]
    finally:
        torch.set_float32_matmul_precision("highest")
    focus = ERROR.focus(base, head)
    assert focus.value(head) > 1000 * focus.value(base)
    assert "`float32_matmul_precision`" in focus.where


@pytest.mark.parametrize("name", ["error", "repeatable"])
def test_a_call_that_resizes_its_output_under_deterministic_algorithms_is_probed(name):
    empty_tensors.cache_clear()
    torch.use_deterministic_algorithms(True)
    try:
        assert figure_of(
            name, Workload(rows, lambda x: torch.neg(x, out=torch.empty(1).resize_(0)))
        )
        assert empty_tensors.cache_info().currsize
    finally:
        torch.use_deterministic_algorithms(False)
