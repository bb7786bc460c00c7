"""A test's call as a workload."""

import torch

from kernelwatch.measuring.calls import Call


def test_a_compiled_call_is_given_no_leaves_and_still_gives_their_gradients():
    seen, x = [], torch.ones(4, 2, requires_grad=True)
    call = Call.of(lambda x: seen.append(x.is_leaf) or 3 * x, [x], {})
    workload = call.workload(backward=True)
    inputs = workload.first_inputs()
    plain, decorated = workload.call(*inputs), workload.decorated(lambda f: f)(*inputs)
    assert seen[-2:] == [True, False]
    assert torch.equal(plain["gradients"][0], decorated["gradients"][0])
