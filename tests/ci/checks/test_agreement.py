import math

import numpy as np
import pytest
import torch

from kernelwatch.checks.agreement import disagreement

X = torch.randn(512, 512, generator=torch.Generator().manual_seed(0))


def with_element(value):
    changed = X.clone()
    changed[3, 4] = value
    return changed


@pytest.mark.parametrize(
    ("actual", "expected", "tolerance"),
    [
        (X.bfloat16(), X.double(), None),
        (X.T, X.T.contiguous(), 0),
        (with_element(math.nan), with_element(math.nan), None),
        (with_element(-math.inf), with_element(-math.inf), 0),
        ((X, {"n": 3, "name": "a"}), [X.numpy(), {"n": 3, "name": "a"}], None),
        (X.to(torch.float8_e4m3fn), X.to(torch.float8_e4m3fn), 0),
        (X * 1.04, X, 0.05),
        (torch.zeros(4), torch.zeros(4), None),
        (torch.empty(0, 3), torch.empty(0, 3), None),
        (X.relu().to_sparse(), X.relu(), None),
        (np.float32(2), 2.0, None),
        (torch.arange(4, dtype=torch.int32), torch.arange(4), None),
    ],
)
def test_outputs_that_agree(actual, expected, tolerance):
    assert disagreement(actual, expected, tolerance) is None


@pytest.mark.parametrize(
    ("actual", "expected", "tolerance", "said"),
    [
        (X * 1.01, X, None, "relative error of 0.01; the tolerance is 0.001"),
        (with_element(X[3, 4] + 2).bfloat16(), X, None, "an element off by"),
        (with_element(math.nan), X, 1.0, "NaN or infinity in different places"),
        (with_element(9), X, 0, "in 1 of 262,144 elements"),
        (torch.tensor([0.0]), torch.tensor([-0.0]), 0, "in 1 of 1 elements"),
        (X[:1], X, None, "the shape (1, 512)"),
        (X.half(), X, 0, "is torch.float16"),
        ((X, X), (X, -X), None, "The output[1] has a relative error of 2"),
        ((X,), (X, X), None, "has 1 parts"),
        (X, (X, X), None, "the reference gives"),
        (torch.ones(4), torch.zeros(4), None, "relative error"),
        (torch.arange(4, dtype=torch.int32), torch.ones(4, dtype=torch.int64), None, "3 of 4"),
    ],
)
def test_outputs_that_differ_say_how(actual, expected, tolerance, said):
    assert said in disagreement(actual, expected, tolerance)
