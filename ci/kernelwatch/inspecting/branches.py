"""Where a test or a script chooses what to run next, as against checking a result."""

import ast
import re
from functools import cache
from pathlib import Path

_READS = re.compile(r"\b(item|tolist|allclose|equal|any|all|sum|max|int|float|bool)\(")
_FAILS = re.compile(r"raise\b|[\w.]*\b(fail|exit)\(")
_REPORTS = re.compile(r"""f?['"]|(assert|pass)\b|[\w.]*\b(print|warn\w*|info|error|append)\(""")


@cache
def steering_lines(file: str) -> set[int]:
    """Those of the conditions, and of the reads that are assigned to a name in one."""
    nodes = list(ast.walk(ast.parse(Path(file).read_bytes())))
    forks = [n for n in nodes if isinstance(n, ast.If | ast.IfExp | ast.While) and not _is_check(n)]
    names = _names([fork.test for fork in forks])
    # These may share their line with a check, as a choice of its tolerance does.
    inline = [fork.test for fork in forks if isinstance(fork, ast.IfExp)]
    inline += [n.value for n in nodes if isinstance(n, ast.Assign) and _names(n.targets) & names]
    found = [fork.test for fork in forks if not isinstance(fork, ast.IfExp)]
    found += [value for value in inline if _READS.search(ast.unparse(value))]
    return {line for n in found for line in range(n.lineno, (n.end_lineno or n.lineno) + 1)}


def _is_check(fork: ast.If | ast.IfExp | ast.While) -> bool:
    arms = (arm if isinstance(arm, list) else [arm] for arm in (fork.body, fork.orelse))
    steps = [ast.unparse(step) for arm in arms for step in arm]
    return any(map(_FAILS.match, steps)) or all(map(_REPORTS.match, steps))


def _names(nodes: list[ast.expr]) -> set[str]:
    return {each.id for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name)}
