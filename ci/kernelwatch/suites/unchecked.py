"""Outputs are never computed, and a test must get past its checks to reach its backward pass."""

import ast
import re
from types import ModuleType
from typing import Any

import torch

from kernelwatch.tensors.walking import walk
from kernelwatch.worker.import_hooks import when_imported

_CHECKING = (
    *("torch.testing", "triton.testing", "numpy.testing"),
    *("unittest.case", "torch.testing._internal.common_utils"),
)
# Those that expect an error or a warning are left, since they also catch it.
_OF_VALUES = re.compile(r"(?i)assert\w*(close|equal|less|greater|true|false)")


def turn_off_checks() -> None:
    for module in _CHECKING:
        when_imported(module, _turn_off)
    torch.library.opcheck = _both_passes


def without_assertions(module: ast.Module) -> None:
    """What they test is still evaluated, since it may launch a kernel."""

    class Unchecked(ast.NodeTransformer):
        def visit_Assert(self, node: ast.Assert) -> ast.AST:
            return ast.copy_location(ast.Expr(node.test), node)

    Unchecked().visit(module)


def _turn_off(module: ModuleType) -> None:
    for owner in filter(None, (module, vars(module).get("TestCase"))):
        for name in filter(_OF_VALUES.fullmatch, list(vars(owner))):
            setattr(owner, name, lambda *_, **__: None)


def _both_passes(op: Any, args: Any, kwargs: Any = None, **_: Any) -> dict[str, str]:
    """For `opcheck`, whose fake tensors launch nothing."""
    parts = walk({"output": op(*args, **(kwargs or {}))})
    outputs = [part for _, part in parts if getattr(part, "requires_grad", False)]
    torch.autograd.backward(outputs, list(map(torch.ones_like, outputs)))
    return {}
