"""Refuses code under test that comes from outside the revision's checkout.

An editable install would otherwise supply the working tree to both sides without a word.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from kernelwatch.internals.asv import update_sys_path
from kernelwatch.tracing.tracer import TRACER
from kernelwatch.worker.protocol import ImportRules

_OUR_PACKAGES = frozenset({"kernelwatch", "kernelwatch_reports"})
copies_of_revision: list[str] = []


class OutsideCheckout(ModuleNotFoundError):
    pass


def apply_import_rules(rules: ImportRules) -> None:
    sys.path[:0] = rules.import_path
    # For the interpreters that `timeraw_*` benchmarks start.
    inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    os.environ["PYTHONPATH"] = os.pathsep.join([*rules.import_path, *filter(None, inherited)])
    # The project may be a library that the tooling has already imported for itself.
    shadowed = set(rules.project_names) - _OUR_PACKAGES
    for name in [name for name in sys.modules if name.partition(".")[0] in shadowed]:
        del sys.modules[name]
    if rules.benchmark_dir:
        update_sys_path(rules.benchmark_dir)
    sys.meta_path.insert(0, _Guard(rules))


def allow_imports_from(folder: str) -> None:
    """For a further copy of the revision."""
    TRACER.add_root(folder)
    copies_of_revision.append(folder)
    for guard in sys.meta_path:
        if isinstance(guard, _Guard):
            guard.checkout += (_prefix(folder),)


class _Guard:
    def __init__(self, rules: ImportRules) -> None:
        self._project_names = set(rules.project_names) - _OUR_PACKAGES
        self._working_tree = _prefix(rules.working_tree)
        self.checkout = tuple(map(_prefix, filter(None, [*rules.import_path, rules.benchmark_dir])))
        environments = {_prefix(sys.prefix), _prefix(sys.base_prefix)} - {self._working_tree}
        self._environments = tuple(e for e in environments if e.startswith(self._working_tree))

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (f.find_spec(name, path, target) for f in later if hasattr(f, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is None or not spec.has_location or not self._is_stray(name, spec):
            return spec
        parent = sys.modules.get(name.rpartition(".")[0])
        if getattr(parent, "__file__", None):
            # Its package came from the checkout, so this revision simply lacks the module.
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        raise OutsideCheckout(
            f"{name!r} resolves to {spec.origin}, outside the checkout of the revision under test.",
            name=name,
        )

    def _is_stray(self, name: str, spec: ModuleSpec) -> bool:
        package, origin = name.partition(".")[0], os.path.normpath(str(spec.origin))
        if package in _OUR_PACKAGES or origin.startswith(self.checkout):
            return False
        if package in self._project_names:
            return not os.path.realpath(origin).startswith(self.checkout)
        return (
            origin.startswith(self._working_tree)
            and not origin.startswith(self._environments)
            and "site-packages" not in Path(origin).parts
        )


def _prefix(folder: str) -> str:
    return os.path.realpath(folder).rstrip(os.sep) + os.sep
