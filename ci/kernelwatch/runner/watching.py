"""The working tree against base, again and again, measuring only what each save reaches."""

from __future__ import annotations

import ast
import itertools
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kernelwatch.config import Config
from kernelwatch.devices.finding import find_device
from kernelwatch.errors import UserError
from kernelwatch.reach.saves import Footprint, Save
from kernelwatch.revisions.builds.recipe import BUILD_FILES, NATIVE_ENDINGS
from kernelwatch.revisions.checkout import changed_paths
from kernelwatch.runner.comparison import Compared, compare_revisions, gate_of
from kernelwatch.runner.context import Run
from kernelwatch.runner.execute.keeping import Kept
from kernelwatch.runner.execute.processes import KeptServer
from kernelwatch.runner.options import RunOptions
from kernelwatch.runner.plan.shares import Share, prepare
from kernelwatch.runner.plan.sources import Sources
from kernelwatch.runner.unreached import footprint_of
from kernelwatch.verdicts.ladder import NOTHING_MEASURED
from kernelwatch_reports.comparison import Comparison, case_label

# Enough for the fingerprints and the deciding wave of a few cases.
_SPARE_WORKERS = (True, True, *[False] * 7)


class Watch:
    def __init__(self, server: KeptServer, ignored: Path) -> None:
        """What lies in `ignored` is no edit."""
        self._server, self._ignored, self._numbers = server, ignored, itertools.count()
        self._kept, self._device = Kept(), find_device()
        self._has_sound_lists = False
        self._sources: Sources | None = None  # those of the latest report
        self._compared: Compared | None = None
        self._footprints: dict[str, Footprint] = {}  # by label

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
        options = replace(options, known=frozenset(known), spare_workers=spares)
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
        for state in self._compared.states:
            side = state.head
            if side and not side.failure and state.traces(side):
                self._footprints[state.plan.label] = footprint_of(state, side)
        for folder in set(self._server.folder.glob("save-*")) - {head.parent, base.parent}:
            shutil.rmtree(folder, ignore_errors=True)

    def _new_folder(self) -> Path:
        (folder := self._server.folder / f"save-{next(self._numbers):06}").mkdir()
        return folder

    def _save(self, config: Config, old: Sources, new: Sources) -> Save | None:
        """None if it may bear on every case."""
        before, after, tree = old.head.checkout, new.head.checkout, config.repository.root
        changed = changed_paths(before, after)
        files = [file for file in changed if not (tree / file).is_relative_to(self._ignored)]
        used = {file for each in self._footprints.values() for file in each.files}
        for file in (file for file in files if file in used or new.is_near_benchmarks(file)):
            _refuse_bad_syntax(after.root, file)
        if any(
            f.endswith((*NATIVE_ENDINGS, *BUILD_FILES)) or tree / f == config.path for f in files
        ):
            return None
        footprints = list(self._footprints.values())
        return Save(files, before.root, after.root, footprints, new.is_near_benchmarks)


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
