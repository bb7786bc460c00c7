"""The working tree against base, again and again, measuring only what each save reaches."""

from __future__ import annotations

import ast
import itertools
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kernelwatch.config import Config
from kernelwatch.devices.finding import find_device
from kernelwatch.errors import UserError
from kernelwatch.reach.footprint import Footprint
from kernelwatch.reach.saves import Save
from kernelwatch.revisions.builds.recipe import BUILD_FILES, NATIVE_ENDINGS
from kernelwatch.revisions.checkout import changed_paths
from kernelwatch.runner.comparison import Compared, compare_revisions, gate_of
from kernelwatch.runner.context import Run
from kernelwatch.runner.decide.state import CaseState
from kernelwatch.runner.execute.keeping import Kept
from kernelwatch.runner.execute.processes import KeptServer
from kernelwatch.runner.options import RunOptions
from kernelwatch.runner.plan.shares import Share, prepare
from kernelwatch.runner.plan.sources import Sources
from kernelwatch.runner.unreached import footprint_of, save_between
from kernelwatch.verdicts.ladder import NOTHING_MEASURED
from kernelwatch_reports import findings
from kernelwatch_reports.comparison import Comparison, case_label

# Enough for the fingerprints and the deciding wave of a few cases.
_SPARE_WORKERS = (True, True, *[False] * 12)
_LOG_OR_EDITORS_OWN = re.compile(r".*\.(log|out)|\..*\.sw[a-p]|.*~|\.?#.*")


class Watch:
    def __init__(self, server: KeptServer, ignored: Path) -> None:
        """What lies in `ignored` is no edit."""
        self._server, self._ignored, self._numbers = server, ignored, itertools.count()
        self._kept, self._device = Kept(), find_device()
        self._has_sound_lists = False
        self._sources: Sources | None = None  # those of the latest report
        self._compared: Compared | None = None
        self._footprints: dict[str, Footprint] = {}  # by label
        self._opened: set[str] = set()  # by any case so far

    def is_edit(self, config: Config, file: str) -> bool:
        """Untracked data that no case has read may be our own output, so it waits for a save."""
        return not self._is_litter(config, file) and (
            file.endswith((".py", *NATIVE_ENDINGS, *BUILD_FILES))
            or config.repository.root / file == config.path
            or not self._sources
            or file in self._sources.base.checkout.digests
            or not self._opened.isdisjoint({file, os.path.dirname(file)})  # noqa: PTH120
        )

    def compare(self, config: Config, base: str | None, options: RunOptions) -> Comparison:
        """Raises UserError for a syntax error. Call `get_ready` afterwards in any case."""
        old = (
            self._sources if self._sources and self._sources.base.checkout.commit == base else None
        )
        gate, folder = gate_of(config, base, None, options), self._new_folder()

        def check_out(run: Run) -> Sources:
            return Sources.check_out(run, gate, base, None, kept=old.base.checkout if old else None)

        prepared = prepare(gate.strictest, options, self._device, check_out, folder)
        new, save, share = prepared.outcome, None, Share(1, 1, {}, prepared)
        if not isinstance(new, Sources):  # it reports why
            return compare_revisions(config, base, None, options, share).comparison
        if old:
            save = self._save(config, old, new)
        known = [
            label for label, each in self._footprints.items() if save and not save.reaches(each)
        ]
        # Which tests are cases depends on the change.
        is_fixed = all(suite.lists_itself for suite in new.head.suites)
        if not (save and save.leaves_cases_alone and is_fixed and self._has_sound_lists):
            self._kept.lists = ()
        spares = self._server.server.wait_for_spares() if self._server.server else 0
        options = replace(options, known=frozenset(known) if old else None, spare_workers=spares)
        self._has_sound_lists = False
        compared = compare_revisions(config, base, None, options, share, self._kept.open_executor)
        self._has_sound_lists = not any(each.unimportable for each in self._kept.lists[:1])
        report = compared.comparison
        if self._compared:
            report.false_alarm_bound = None
            if save and known:
                _add_known(report, self._compared.comparison, known, save)
        self._sources, self._compared = new, compared
        self._footprints = {label: self._footprints[label] for label in known}
        return report

    def get_ready(self) -> None:
        """What need not keep a verdict waiting."""
        if self._server.server:
            self._server.server.keep_spares(_SPARE_WORKERS)
        if not (self._sources and self._compared):
            return
        head, base = self._sources.head.checkout.root, self._sources.base.checkout.root
        for plan, traced in (
            self._compared.unreached.plans.items() if self._compared.unreached else ()
        ):
            self._footprints[plan.label] = traced.footprint
        for state in lasting_states(self._compared):
            # Base's copy of an edited benchmark may run other code, and leaves no trace here.
            if state.head and not state.plan.recheck and (used := footprint_of(state, state.head)):
                self._footprints[state.plan.label] = used
        self._opened.update(file for each in self._footprints.values() for file in each.opened)
        for folder in set(self._server.folder.glob("save-*")) - {head.parent, base.parent}:
            shutil.rmtree(folder, ignore_errors=True)

    def _is_litter(self, config: Config, file: str) -> bool:
        path = config.repository.root / file
        is_idle = file not in self._opened and _LOG_OR_EDITORS_OWN.fullmatch(path.name)
        return bool(is_idle) or path.is_relative_to(self._ignored)

    def _new_folder(self) -> Path:
        (folder := self._server.folder / f"save-{next(self._numbers):06}").mkdir()
        return folder

    def _save(self, config: Config, old: Sources, new: Sources) -> Save | None:
        """None if it may bear on every case."""
        before, after = old.head.checkout, new.head.checkout
        files = [f for f in changed_paths(before, after) if not self._is_litter(config, f)]
        footprints = list(self._footprints.values())
        used = {file for each in footprints for file in each.imported}
        for file in (file for file in files if file in used or new.is_near_benchmarks(file)):
            _refuse_bad_syntax(after.root, file)
        return save_between(old.head, new, files, footprints, is_watched=True)


def lasting_states(compared: Compared) -> list[CaseState]:
    """Once a test's call blocks, the others are cut short, so their verdicts are not kept."""
    labels = {case.label for case in compared.comparison.cases if findings.blocks(case)}
    blocking = [state for state in compared.states if state.plan.label in labels]
    is_cut_short = any(state.plan.is_test for state in blocking)
    return blocking if is_cut_short else compared.states


def _refuse_bad_syntax(root: Path, file: str) -> None:
    try:
        if file.endswith(".py") and (root / file).is_file():
            ast.parse((root / file).read_bytes(), file)
    except (SyntaxError, ValueError) as error:
        cause = f"{file}: {type(error).__name__}: {error}."
        raise UserError(cause, "Nothing is measured until that is mended.") from None


def _add_known(report: Comparison, last: Comparison, known: Sequence[str], save: Save) -> None:
    labels = set(known) - {case_label(case.name, case.params) for case in report.cases}
    cases = [case for case in last.cases if case_label(case.name, case.params) in labels]
    report.cases = sorted([*report.cases, *cases], key=lambda case: case.name)
    report.left_out = sorted(set(report.left_out) - {case.name for case in cases})
    if report.error == NOTHING_MEASURED:
        report.error = None
    report.device = report.device or last.device
    # The cases that were spared have reached whatever was not named before, nor edited now.
    doubtful = {(each.file, each.name) for each in last.unmeasured} | save.names
    report.unmeasured = [
        each for each in report.unmeasured if (each.file, each.name) in doubtful or not each.name
    ]
