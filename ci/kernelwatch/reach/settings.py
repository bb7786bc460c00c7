"""Settings of the whole process. They bear on code that no case runs, and on the users' own."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from kernelwatch.reach.reached import Reached
from kernelwatch_reports.comparison import Unmeasured

_VARIABLE = re.compile(r"(\w*os\.)?(environ\b|putenv|unsetenv)")


def changed_settings(files: Sequence[str], base: Reached, head: Reached) -> Iterator[Unmeasured]:
    """One that has only moved to another file is no change."""
    old, new = ({k: v for f in files for k, v in _made_in(f, side)} for side in (base, head))
    added = {new[key].name for key in new if key not in old}
    yield from (old[key] for key in old if not (key in new or old[key].name in added))
    yield from (new[key] for key in new if key not in old)


def _made_in(file: str, side: Reached) -> Iterator[tuple[str, Unmeasured]]:
    """On import, or in a function that no timed call runs. Each goes by all that decides it."""
    project, module = side.project, side.project.module(file)
    found = [(file, each, "") for each in module.actions]
    for action in module.actions:
        for home, function in (p for name in action.names for p in project.definitions(file, name)):
            found += [(home, each, action.text) for each in function.statements]
    for function in module.functions.values():
        if side.compared.function(file, function) and not side.called.has(file, *function.span):
            found += [(file, each, "") for each in function.statements]
    for home, statement, call in found if project.is_own(file) else ():
        if _VARIABLE.match(name := statement.sets) or project.uses_gpu_library(home, name):
            made = map(project.module(home).bindings.get, sorted(statement.names))
            values = [each.text for each in made if each and not each.origin]
            entry = Unmeasured(file=home, name=name, kind="setting", lines=[statement.span[0]])
            yield ascii([call, statement.text, values]), entry
