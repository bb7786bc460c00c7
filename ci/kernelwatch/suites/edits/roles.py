"""The role of each part that head has changed, and the files that follow from it.

What a timed function calls is under test, and so is whatever that names, reads or builds. What
only the benchmark names or reads is a helper, and so is what may be either: a wrapper that may
choose the task, or a number that may be a size. A wrong "helper" is caught by measuring each side's
own copy, first of the wrappers alone. Anything else stays each side's own.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator, Sequence, Set
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath

from kernelwatch.files import FOR_PEOPLE
from kernelwatch.revisions.builds.recipe import NATIVE_ENDINGS
from kernelwatch.source_hashes import NOT_MEASURED
from kernelwatch.suites.edits.definitions import definitions_in, grafted, words_of
from kernelwatch.suites.edits.names import Names, Part, read
from kernelwatch.suites.edits.observed import Observed, TracedParts
from kernelwatch.suites.source import Files, Source

_NUMBER = re.compile(r"(?<![\w-])(?:-D)?(\w+)\s*[:?]?=\s*\d+\b")  # that a name is set to
_WITH_PARAMS = NOT_MEASURED - {"params"}


@dataclass(frozen=True)
class Use:
    """What one case uses, among the parts that head has changed."""

    tested: Set[Part]
    helpers: Set[Part]
    params: Set[Part]  # they choose its cases, and change none
    unsure: Set[Part]  # each side keeps its own, but they may be helpers, so base's are tried too
    edits_benchmark_files: bool  # else a failure of base's copy may only be a mismatch of parts
    wrappers: Set[Part]  # the helpers that are part of the call, and so may be under test after all
    rewrites_wrapper: bool  # in more than its values, outside the benchmark's own file
    doubts: Set[Part]  # they may set its task, which it does not show, so base's are timed too


class Edits:
    def __init__(
        self, base: Source, head: Source, changed: Sequence[str], cases: Sequence[Observed]
    ) -> None:
        self._roots = self._base, self._head = base.checkout.root, head.checkout.root
        self.changed, self._files, self.cases = set(changed), head.checkout.digests, cases
        traces = [pair for case in cases for pair in case.traces]
        self._entries = {case.file for case in cases if case.file}
        self._names = Names(self._roots, traces, self._entries, self.changed)
        self._differs = cache(self._find_difference)
        all_traced = [TracedParts(case, self._names) for case in cases]
        with_kernels = {traced.case.file for traced in all_traced if traced.tested}
        for traced in all_traced:
            if traced.case.file not in with_kernels:
                traced.take_closure_for_kernel()
        self._tested = {part for traced in all_traced for part in traced.tested}
        self._tested |= {Part(file) for file in self.changed if _is_native(file)}
        self._tested_files = {part.file for part in self._tested}
        self._kernel_files = {part.file for traced in all_traced for part in traced.kernels}
        far = (p.file for r in all_traced for p in r.called if not r.case.is_near(p.file))
        packages = {p for p in head.packages() if not any(_is_below(e, p) for e in self._entries)}
        self._library = {*packages, *(file.partition("/")[0] for file in far)}
        self._helper_files = {
            file
            for file in self.changed & self._names.loaded
            if file not in self._tested_files and any(case.is_near(file) for case in cases)
        }
        self.uses = list(map(self._use, all_traced))

    def for_base(self, named: Collection[str]) -> Files:
        """Base's files under head's helpers. `named` are the user's benchmarks."""
        return self._mixed(self._base, self._head, named, set())

    def for_wrappers(self, named: Collection[str]) -> Files:
        """Likewise, but base keeps its own wrappers."""
        wrappers = {part for use in self.uses for part in use.wrappers}
        return self._mixed(self._base, self._head, named, set(), wrappers)

    def for_head(self, named: Collection[str]) -> Files:
        unsure = {part for use in self.uses for part in use.unsure}
        return self._mixed(self._head, self._base, named, unsure)

    def for_doubts(self) -> Files:
        """Head's files, with those parts as base has them."""
        doubts, files = {part for use in self.uses for part in use.doubts}, {}
        for file in {part.file for part in doubts}:
            new, old = read(self._head / file), read(self._base / file)
            names = {part.name for part in doubts if part.file == file}
            files[file] = old if Part(file) in doubts else grafted(new, old, names)
        return files

    def _mixed(
        self,
        own: Path,
        other: Path,
        named: Collection[str],
        more: Set[Part],
        fewer: Set[Part] = frozenset(),
    ) -> Files:
        helpers = {part for use in self.uses for part in (*use.helpers, *use.params)} | more
        kept = {*self._tested, *fewer, *(part for use in self.uses for part in use.unsure)} - more
        helpers -= kept
        files = {}
        for file in self.changed & {*named, *self._helper_files, *(part.file for part in helpers)}:
            mine, theirs = read(own / file), read(other / file)
            given, held = ({p.name for p in parts if p.file == file} for parts in (helpers, kept))
            if Part(file) in kept or Part(file) in helpers:
                files[file] = mine if Part(file) in kept else theirs
            elif file in self._entries or not (held or file in self._tested_files):
                is_whole = file in named or file in self._helper_files or mine is None
                files[file] = (
                    grafted(theirs, mine, held) if is_whole else grafted(mine, theirs, given)
                )
            else:
                files[file] = grafted(mine, theirs, given)
        return files

    def _use(self, traced: TracedParts) -> Use:
        case = traced.case

        def helpers(ignored: Set[str]) -> set[Part]:
            found = self._names.reached(
                traced.own, lambda part: self._is_helper(part, traced), ignored, loosely=True
            )
            return {part for part in found if self._differs(part, ignored)}

        with_params = helpers(_WITH_PARAMS)
        used = set(with_params) if case.counts_params else helpers(NOT_MEASURED)
        # Where the call runs nothing else, a constant is its own. So is a config beside a kernel.
        is_bare = not (case.is_baseline or traced.kernels or traced.called & traced.tested)
        doubtful = {
            part
            for part in (() if case.inputs_differ else used)
            if (self._is_among_tested(part, case) and not self._is_number(part))
            or (is_bare and not self._is_own(part, case))
        }
        with_params, used = with_params - doubtful, used - doubtful
        used |= set(map(Part, self.changed.intersection(case.settings)))
        tested = {part for part in traced.tested if self._differs(part, frozenset())}
        unseen = {Part(file) for file in self._unseen(traced)}
        native = {Part(f) for f in self.changed if _is_native(f) and case.is_near(f)}
        near = {part for part in tested if case.is_near(part.file)}
        # A launcher beside the benchmark may only pass its sizes on to the project's code.
        has_more = tested - near or any(map(_is_native, self.changed))
        unsure = {part for part in near | doubtful if has_more and not _is_native(part.file)}
        unsure |= tested & traced.outer if tested - traced.outer else set()
        sizes = {part for part in unseen if self._changes_only_sizes(part.file, case)}
        used |= sizes
        (unsure if traced.starts_program else used).update(unseen - sizes)
        is_own = any(self._is_own(part, case) for part in used)
        wrappers = used & self._within_call(traced)
        apart = (part for part in wrappers if part.file != case.file)
        is_rewritten = not all(map(self._names.differs_only_in_values, apart))
        doubts = self._may_set_the_task(traced, tested) - unsure
        tested |= native | doubtful
        return Use(tested, used, with_params - used, unsure, is_own, wrappers, is_rewritten, doubts)

    def _may_set_the_task(self, traced: TracedParts, tested: set[Part]) -> set[Part]:
        """The changes above changed code that gets another task, and files read out of sight.

        A larger stride is less work, but a retuned kernel gets other arguments too. So undoing
        these gives code that nobody ships, and it can raise only a doubt.
        """
        working, every = (
            [below for below in map(traced.below, parts) if below & tested]
            for parts in (traced.given_tensors, traced.called | traced.kernels)
        )
        lowest = working or every
        least = [a for a in lowest if not any(b & tested < a & tested for b in lowest)]
        is_other_task = not traced.given_otherwise(self._head).isdisjoint(set().union(*least))
        above = tested.difference(*least) if is_other_task else set()
        shows_task = traced.case.has_inputs or traced.case.has_outputs
        unread = self.changed - self._names.loaded - self._names.read_files
        files = {
            file
            for file in (unread if tested and not shows_task else ())
            if not (file.startswith(".") or file.endswith(FOR_PEOPLE) or traced.case.is_near(file))
            and (traced.starts_program or not file.endswith(".py"))
        }
        return {part for part in (*above, *map(Part, files)) if not _is_native(part.file)}

    def _within_call(self, traced: TracedParts) -> set[Part]:
        """What the benchmark uses only through a wrapper. If its tensors show that they size none
        of them, also the values that it takes from the code under test."""
        case, wrappers = traced.case, traced.wrappers - self._tested
        outer = self._names.reached(
            traced.own, lambda part: part not in wrappers and self._is_helper(part, traced)
        )
        inner = self._names.reached(wrappers, lambda part: self._is_helper(part, traced)) - outer
        if case.has_inputs and not case.inputs_differ:
            inner |= {p for p in outer if p in traced.constants or self._is_among_tested(p, case)}
        return inner

    def _is_helper(self, part: Part, traced: TracedParts) -> bool:
        if part in self._tested or part in traced.constants or part in traced.outer:
            return part not in self._tested
        case = traced.case
        in_library = any(_is_below(part.file, folder) for folder in self._library)
        holds_tested = self._is_among_tested(part, case)
        if not holds_tested and (case.is_near(part.file) or not in_library):
            return True
        definitions = self._names.definitions(part)
        if any(d.has(ast.FunctionDef, ast.ClassDef) for d in definitions):
            if not self._names.has_run(part):
                return False
        elif not self._names.used_by(part).isdisjoint(self._tested):
            return False  # such as a launcher with its arguments bound
        elif definitions and not any(d.has(ast.Call) for d in definitions):
            return True
        # The project's own set-up may be a planner, but may just as well give the case its sizes.
        is_resized = case.inputs_differ and self._names.differs_only_in_values(part)
        return is_resized or not case.has_inputs

    def _is_number(self, part: Part) -> bool:
        found = self._names.definitions(part)
        is_config = any(d.has(ast.Dict, ast.ClassDef, ast.keyword) for d in found)
        return bool(part.name) and not is_config and self._names.differs_only_in_values(part)

    def _changes_only_sizes(self, file: str, case: Observed) -> bool:
        """Whether a program's file only has other numbers, which the library's sources ignore."""
        old, new = ((read(r / file) or b"").decode(errors="replace") for r in self._roots)
        if _NUMBER.sub(r"\1", old) != _NUMBER.sub(r"\1", new):
            return False
        pairs = zip(_NUMBER.finditer(old), _NUMBER.finditer(new), strict=False)
        names = {one[1] for one, other in pairs if one[0] != other[0]}
        # A variable may be handed on, as a macro of another name or to a compiler's option.
        uses = re.findall(r"(\S*?)\$[({]?(\w+)", new)
        handed = [before for before, name in uses if name in names and before.startswith("-")]
        if not all(before.startswith("-D") for before in handed):
            return False
        names |= {before[2:].rstrip("=") for before in handed}
        sources = (f for f in self._files if _is_native(f) and not case.is_near(f))
        texts = ((read(self._head / f) or b"").decode(errors="replace") for f in sources)
        return not any(names & words_of(text) for text in texts)

    def _is_own(self, part: Part, case: Observed) -> bool:
        return case.is_near(part.file) or part.file in case.settings or "conftest" in part.file

    def _is_among_tested(self, part: Part, case: Observed) -> bool:
        files = self._kernel_files if case.is_near(part.file) else self._tested_files
        return part.file in files and part.file not in self._entries

    def _unseen(self, traced: TracedParts) -> Iterator[str]:
        """Programs and native code read files out of a trace's sight."""
        for file in self.changed - self._names.loaded - self._names.read_files:
            is_near, is_python = traced.case.is_near(file), file.endswith(".py")
            may_be_read = is_near + traced.starts_program > is_python
            may_be_read &= not (self._head / file).is_dir()  # a link, whose files count themselves
            if may_be_read and not file.endswith((*FOR_PEOPLE, *NATIVE_ENDINGS)):
                yield file

    def _find_difference(self, part: Part, ignored: Set[str]) -> bool:
        if part.file not in self.changed or not part.name:
            return part.file in self.changed
        found = (definitions_in(read(r / part.file)).get(part.name) for r in self._roots)
        old, new = (definition.text(ignored) if definition else [] for definition in found)
        return old != new


def _is_below(file: str, folder: str) -> bool:
    return PurePosixPath(file).is_relative_to(folder)


def _is_native(file: str) -> bool:
    return file.endswith(NATIVE_ENDINGS)
