"""The tests' calls that reach the change, each also at a size that fills the GPU."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace

from kernelwatch.config.loading import matcher
from kernelwatch.devices.processor import core_count
from kernelwatch.errors import UserError
from kernelwatch.records.result import Result
from kernelwatch.runner.cases import CaseList
from kernelwatch.runner.context import Run
from kernelwatch.runner.execute.tests.choice import Candidate, builds_left, covering, one_of_each
from kernelwatch.runner.execute.tests.crew import Crew
from kernelwatch.runner.execute.tests.growing import Growth, grown, stays_small
from kernelwatch.runner.execute.tests.order import wanted_by
from kernelwatch.runner.execute.tests.survey import SHARDS_LANES, Side, Survey
from kernelwatch.runner.execute.workers import Workers
from kernelwatch.runner.plan.projects import changes_to_go_by
from kernelwatch.runner.steps import Tracing
from kernelwatch.suites.source import Source
from kernelwatch.suites.tests.suite import Tests
from kernelwatch.verdicts.failures import is_same_failure
from kernelwatch.worker.protocol import CaseRef, Failed
from kernelwatch_reports.comparison import ChosenTests, Failure, Notice, case_label
from kernelwatch_reports.render.formatting import count_of, join_words

_CORES_A_LANE, _MOST_LANES = 3, 4
_MOST_FAILING = 3  # each is run again several times, and one is enough to block
_MOST_NAMED, _MOST_CHOICES = 5, 4


def survey_tests(workers: Workers, sources: Sequence[Source]) -> Survey | None:
    """Head's source comes first. None if it has no tests."""
    run, sides = workers.run, list(filter(None, map(_side_of, sources)))
    if not sides or sides[0].source is not sources[0]:
        return None
    suite, changes = sides[0].suite, changes_to_go_by(*sources) if sources[1:] else []
    if not suite.files:
        raise suite.why_empty()
    with closing(Crew(workers, _lanes(run), Tracing(variants=(), processes=1))) as crew:
        survey = Survey(run, crew, sides, changes)
        if survey.has_pieces or not changes or run.options.patterns or survey.edited:
            survey.run()
    return survey


def add_tests(workers: Workers, survey: Survey, lists: Sequence[CaseList]) -> None:
    run, sides, listed = workers.run, survey.sides, lists[0]
    with closing(Crew(workers, survey.crew.lanes)) as crew, run.progress.showing():
        chosen = _repeatable(run, crew, survey)
    for candidate, growth in chosen.items():
        is_reserve = candidate.is_reserve and not run.options.shard
        for made, cases in zip(candidate.sides, lists, strict=False):
            if made:
                case = replace(made.case, is_reserve=is_reserve, counts=growth.case.counts)
                _add(cases, case, case.at(growth.size) if growth.size else case)
    if small := [c.label for c, growth in chosen.items() if stays_small(run, c.head.call, growth)]:
        message = "These calls could not be given more rows, and a test's size can hide a slowdown"
        run.warn(Notice(message=f"{message}: {'; '.join(small)}."))
    problems = list(_add_failures(sides, lists))
    has_spared = survey.order.left()[0]  # the map holds only tests that have passed
    if sides[0].problems and not (listed.cases or listed.unimportable or has_spared):
        _refuse_idle_tests(sides[0], survey.ran, problems)
    listed.notices += problems
    listed.chosen = _summary(survey, list(chosen)) if survey.changes else None


def _repeatable(run: Run, crew: Crew, survey: Survey) -> dict[Candidate, Growth]:
    """A call that uses something up cannot be timed, so another is chosen in its place."""
    left, tried = survey.candidates, dict[Candidate, Growth]()
    for _ in range(_MOST_CHOICES):
        chosen = _chosen(left, run.options.patterns, has_changes=bool(survey.changes))
        if not (new := [each for each in chosen if each not in tried]):
            break
        run.progress.show([f"Finding larger sizes for {count_of(len(new), 'call')}"])
        # Base judges, unless it lacks the call.
        sides = (zip(survey.sides, each.sides, strict=True) for each in new)
        judges = [[(side.source, made) for side, made in pairs if made][-1] for pairs in sides]
        tried |= zip(new, grown(run, crew, judges), strict=True)
        spoilt = {each.kind for each in tried if tried[each].problem}
        left = [c for c in left if c.kind not in spoilt or (c in tried and not tried[c].problem)]
    for each in (each for each in tried if tried[each].problem):
        message = f"{each.label} was left out, as it fails when repeated: {tried[each].problem}"
        run.warn(Notice(message=message))
    return {each: tried[each] for each in chosen if not tried[each].problem}


def _lanes(run: Run) -> int:
    lanes = min(core_count() // _CORES_A_LANE, _MOST_LANES, run.config.settings.workers)
    return SHARDS_LANES if run.options.shard else max(lanes, 1)


def _side_of(source: Source) -> Side | None:
    suite = next((suite for suite in source.suites if isinstance(suite, Tests)), None)
    return Side(source, suite, {e.name: e for e in suite.entries(source.root)}) if suite else None


def _chosen(
    candidates: Sequence[Candidate], patterns: Sequence[str], *, has_changes: bool
) -> list[Candidate]:
    """What -b asks for is measured even if it reaches no change."""
    tests = wanted_by(patterns, [each.head.case.node_id for each in candidates])
    if named := [each for each in candidates if each.head.case.node_id in tests]:
        return named
    is_wanted = matcher(patterns)
    wanted = [each for each in candidates if is_wanted(each.label)]
    if not has_changes or (patterns and wanted and not any(each.pieces for each in wanted)):
        return one_of_each(wanted or candidates)
    return covering(wanted or candidates)  # it may match a size that a call has yet to grow to


def _add(listed: CaseList, *cases: CaseRef) -> None:
    listed.cases |= {case_label(case.benchmark.name, case.params): case for case in cases}


def _add_failures(sides: Sequence[Side], lists: Sequence[CaseList]) -> Iterator[Notice]:
    """What fails or skips only on head becomes a case. The rest is only named."""
    head, base, named = sides[0], sides[-1], defaultdict(list)
    problems = {name: problem for name, problem in head.problems.items() if problem}
    news = [name for name in problems if head is not base and _is_news(name, head, base)]
    # The room goes first to those that are sure to block: they passed on base, and now fail.
    news.sort(key=lambda name: not (isinstance(problems[name], Failed) and base.passed(name)))
    files = [name for name in news if name in head.entries]
    tests = [name for name in news if name not in head.entries][:_MOST_FAILING]
    for side, listed in zip(sides, lists, strict=False):
        listed.unimportable |= {side.entries[f]: p for f in files if (p := side.problems.get(f))}
        _add(listed, *(side.tests[name].whole for name in tests if name in side.tests))
    for name in (name for name in problems if name not in (*files, *tests)):
        if isinstance(problem := problems[name], Failed):
            where = " on head alone" if name in news else " on both sides" * (head is not base)
            named[f"Failed{where}", problem.message].append(name)
        else:
            named["Skipped", problem.reason].append(name)
    for (what, why), names in named.items():
        more = [f"{len(names) - _MOST_NAMED:,} more"] * (len(names) > _MOST_NAMED)
        yield Notice(message=f"{what}: {join_words([*names[:_MOST_NAMED], *more])}. {why}")


def _is_news(name: str, head: Side, base: Side) -> bool:
    old, new = base.problems.get(name), head.problems[name]
    if not (isinstance(old, Failed) and isinstance(new, Failed)):
        return isinstance(new, Failed) or base.passed(name)
    failures = (Failure(message=each.message, details=each.details) for each in (old, new))
    return not is_same_failure(*(Result(name="", failure=each) for each in failures))


def _refuse_idle_tests(head: Side, ran: Sequence[str], problems: Sequence[Notice]) -> None:
    if not any(map(head.passed, ran)):
        raise UserError(
            " ".join(["No test passed.", *(notice.message for notice in problems[:_MOST_NAMED])]),
            f"Check that `pytest {' '.join(head.suite.wanted)}` runs tests on this machine.",
        )


def _summary(survey: Survey, chosen: Sequence[Candidate]) -> ChosenTests:
    unaffected, tests_left, files_left = survey.order.left()
    is_needed = bool(survey.sides[0].problems)  # or no code has changed
    return ChosenTests(
        ran=len(survey.ran),
        reaching=sum(bool(each.pieces) for each in survey.candidates),
        chosen=len(chosen),
        builds_left=builds_left(survey.candidates, chosen),
        unaffected=unaffected,
        tests_left=tests_left * is_needed,
        files_left=files_left * is_needed,
    )
