"""Running a script's command in this process."""

from __future__ import annotations

import ast
import importlib
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import ModuleType

from asv_runner.benchmarks.mark import SkipNotImplemented

from kernelwatch.suites.script.calls import Script
from kernelwatch.suites.script.tree import ScriptTree
from kernelwatch.timing.errors import first_line
from kernelwatch.worker.driver import PlainFailure

_MOST_NAMED = 5


def run_file(script: Script, tree: ScriptTree, edit: Callable[..., ast.Module]) -> None:
    main = sys.modules["__main__"] = ModuleType("__main__")
    main.__file__, syntax = tree.file, ast.parse(Path(tree.file).read_bytes(), tree.file)
    if module := script.module:
        is_package = script.path.endswith("__main__.py")
        main.__package__ = module if is_package else module.rpartition(".")[0]
        if main.__package__:
            importlib.import_module(main.__package__)
    exec(compile(edit(syntax, vars(main)), tree.file, "exec", dont_inherit=True), vars(main))


def run_tests(
    script: Script, tree: ScriptTree, run: Callable[[str, Callable[[], None]], None]
) -> None:
    """`run` is given each test's name, and may leave it out. One that fails costs only itself."""
    errors = {}
    for name, test in _tests(script, tree):
        try:
            run(name, test)
        except SkipNotImplemented:
            continue
        except PlainFailure:
            raise
        except BaseException as error:  # pytest's own failures are no Exception
            errors[name] = error
    if len(errors) == 1:
        raise next(iter(errors.values()))
    if errors:
        named = [f"{name} ({first_line(error):.100})" for name, error in errors.items()]
        raise PlainFailure(f"{len(errors)} tests fail: {', '.join(named[:_MOST_NAMED])}")


def _tests(script: Script, tree: ScriptTree) -> Iterator[tuple[str, Callable[[], None]]]:
    from kernelwatch.suites.pytest.session import IN_THE_WAY, Session  # others need no pytest

    options = [word for word in script.arguments if word != script.tests[0]]
    first, scratch = tree.root / script.tests[0], tempfile.mkdtemp()
    session = Session(tree.root, first, scratch, "--assert=plain", *options, without=IN_THE_WAY)
    has_one_file = len({node.partition("::")[0] for node in session.selected}) == 1
    for node in session.selected:
        yield node.partition("::")[2] if has_one_file else node, partial(session.run, node)
