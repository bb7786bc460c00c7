"""The kernels of the MoE block's experts, in order, from the routing on.

The gather of tokens, SwiGLU and its derivative are all done by the casts that read their results.

`gates` and `choices` have a column for each expert that a token visits. `weights` are gate_up,
down, shared_gate_up and shared_down. `wanted` says whether the tokens or the gates need a gradient,
and then whether each weight does. A tensor of no elements stands for a result that is not needed.
"""

from torch import Tensor

from lowbit.casts.kernels.sources import Source, gathered, swiglu, swiglu_gradient
from lowbit.casts.kernels.visits import scatter, scatter_gradient, sort_visits
from lowbit.common.groups import Plan, make_plan
from lowbit.common.layout import aligned
from lowbit.common.replay import replayed
from lowbit.training import recipes
from lowbit.training.overlaps import Unsummed
from lowbit.training.recipes import Layer, filled


def forward(
    tokens: Tensor,
    gates: Tensor,
    choices: Tensor,
    weights: list[Tensor],
    recipe: str,
    wanted: list[bool],
) -> list[Tensor]:
    """The output, and then what the backward pass takes from the end of the list, in turn."""
    order, inverse, *groups = _route(choices.contiguous(), weights[0].shape[0])
    tokens = aligned(tokens)
    routed, shared = _layers(groups, weights, recipe, wanted)
    x, gated = tokens.bfloat16(), gathered(tokens, order, gates.contiguous())
    shared_in, routed_in = recipes.two_outputs(Source(x), shared[0], gated, routed[0])
    shared_out, routed_out = recipes.two_outputs(
        swiglu(shared_in[0]), shared[1], swiglu(routed_in[0]), routed[1]
    )
    kept: list[Tensor | None] = []
    for (gate_up, a, *scales), (_, *of_down), (_, down) in (
        (routed_in, routed_out, routed),
        (shared_in, shared_out, shared),
    ):
        # The caller has the tokens, and an operator may not return its argument.
        kept += None if a is x else a, *scales, gate_up if down.for_a else None, *of_down
    return list(filled(x, scatter(routed_out[0], inverse, shared_out[0]), *kept))


def backward(
    grad: Tensor,
    tokens: Tensor,
    gates: Tensor,
    choices: Tensor,
    weights: list[Tensor],
    kept: list[Tensor],
    recipe: str,
    wanted: list[bool],
) -> list[Tensor]:
    """The gradients of the tokens, the gates and the weights. It empties `kept` to free memory."""
    order, inverse, *groups = _route(choices.contiguous(), weights[0].shape[0])
    grad, tokens = aligned(grad), aligned(tokens)
    routed, shared = _layers(groups, weights, recipe, wanted)
    chain = _Chain(kept, tokens)
    of_shared = chain.pass_experts(Source(grad), *shared)
    of_routed = chain.pass_experts(gathered(grad, order), *routed)
    of_inputs: tuple[Tensor | None, ...] = None, None
    if of_shared is not None and of_routed is not None:
        of_inputs = scatter_gradient(of_routed, inverse, of_shared, tokens, gates.contiguous())
    del of_shared, of_routed
    return list(filled(grad, *of_inputs, *reversed(chain.finish(recipe))))


@replayed
def _route(choices: Tensor, experts: int) -> tuple[Tensor, ...]:
    """The order and its inverse, then the offsets and the plan of the routed and shared experts."""
    order, inverse, offs, whole = sort_visits(choices, experts)
    routed, shared = make_plan(offs, len(order)), make_plan(whole, len(choices))
    return order, inverse, offs, *routed, whole, *shared


def _layers(
    groups: list[Tensor], weights: list[Tensor], recipe: str, wanted: list[bool]
) -> list[tuple[Layer, Layer]]:
    """The two layers of the routed experts, and those of the shared one."""
    for_x, *for_weights = wanted
    pairs = []
    for i, (ends, tiles, starts) in (0, groups[:3]), (2, groups[3:]):
        plan, (for_first, for_second) = Plan(tiles, starts), for_weights[i : i + 2]
        first = Layer(aligned(weights[i]), ends, plan, recipe, for_x, for_first)
        second = Layer(aligned(weights[i + 1]), ends, plan, recipe, for_x or for_first, for_second)
        pairs.append((first, second))
    return pairs


class _Chain:
    """Goes back through the layers, taking what each one kept.

    A weight's gradient waits for the next layer, and is summed while that one's weight is cast.
    So the last and largest is made when no quantised weight and little else is in memory.
    """

    def __init__(self, kept: list[Tensor], tokens: Tensor) -> None:
        self._kept, self._tokens = kept, tokens
        self._waiting: Unsummed | None = None
        self._of_weights: list[Tensor | None] = []

    def pass_experts(self, grad: Source, first: Layer, second: Layer) -> Tensor | None:
        of_hidden, gate_up = self._pass_layer(grad, second), self._kept.pop()
        of_gate_up = None if of_hidden is None else swiglu_gradient(gate_up, of_hidden)
        return self._pass_layer(of_gate_up, first)

    def finish(self, recipe: str) -> list[Tensor | None]:
        """The weights' gradients, in the order of the layers' passing."""
        last = self._waiting and recipes.weight_gradient(self._waiting, recipe)
        # Nothing was waiting for the first layer.
        return [*self._of_weights[1:], last]

    def _pass_layer(self, grad: Source | None, layer: Layer) -> Tensor | None:
        w_scales, a_scales, a = (self._kept.pop() for _ in range(3))
        rows = unsummed = None
        if grad is not None:
            a = self._tokens.bfloat16() if layer.for_w and not a.numel() else a
            rows, unsummed = recipes.cast_gradient(grad, layer, a, a_scales)
        grad_a, grad_w = recipes.gradients(rows, layer, w_scales, self._waiting)
        self._waiting = unsummed
        self._of_weights.append(grad_w)
        return grad_a
