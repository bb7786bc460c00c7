"""The whole history of a project, from its store and from asv's results_dir."""

import gc
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from kernelwatch.config import Config
from kernelwatch.config.loading import compile_pattern
from kernelwatch.files import slug
from kernelwatch.formats.asv_reader import asv_result_paths, read_asv_results
from kernelwatch.formats.asv_writer import derived_path
from kernelwatch.formats.reading import OnUnreadable, UnreadableFile
from kernelwatch.history.columns import Columns, date_of
from kernelwatch.history.findings import with_changes, with_traces
from kernelwatch.history.series import build_track
from kernelwatch.history.store import Store
from kernelwatch.history.timeline import Timeline
from kernelwatch.history.traces import IssueLink, Trace
from kernelwatch.records.result import OWN_SOURCE, Record
from kernelwatch.records.units import converted
from kernelwatch_reports.history import Change, History
from kernelwatch_reports.render.formatting import count_of

_MAX_NAMED_FILES = 20


def load_history(config: Config, on_unreadable: OnUnreadable) -> History:
    store = Store.of(config)
    unreadable: list[UnreadableFile] = []

    def pass_over(error: UnreadableFile) -> None:
        unreadable.append(error)
        on_unreadable(error)

    sources: dict[tuple[str, str], Columns] = defaultdict(Columns)
    with _without_collecting():
        for record in stored_records(config, pass_over):
            sources[record.hardware, record.environment].add(record)
    traces = list(store.read_all("traces", Trace, pass_over))
    traced = [(t.good, t.bad, c.parent, c.commit) for t in traces for c in t.cases]
    dates = {commit: 0.0 for commits in traced for commit in commits if commit}
    dates |= {c.commit: date_of(c.header) for source in sources.values() for c in source.columns}
    timeline = Timeline(config, dates)

    tracks, all_series = [], []
    environments = Counter(hardware for hardware, _ in sources)
    for number, (hardware, environment) in enumerate(sorted(sources)):
        shared = environment and environments[hardware] > 1
        name = f"{hardware} ({environment})" if shared else hardware
        source = sources.pop((hardware, environment))
        track, series = build_track(name, number, source, timeline.position, config.settings)
        tracks.append(track)
        all_series += series
    history = History(
        project=config.asv.project,
        branch=timeline.branch,
        commit_url=timeline.commit_url(config),
        commits=timeline.commits,
        tags=timeline.tag_depths(),
        tracks=tracks,
        series=all_series,
    )
    issues = list(store.read_all("issues", IssueLink, pass_over))
    history = with_traces(with_changes(history), traces, issues, timeline.position)
    changes = _with_early_ones_accepted(history, config, timeline)
    return replace(history, changes=changes, notices=list(_notices(history, unreadable)))


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Records hold no cycles, and looking for some takes longer the larger the files are."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def stored_records(
    config: Config, on_unreadable: OnUnreadable, commit: str = ""
) -> Iterator[Record]:
    """The store's, then those that only asv's results_dir has. `commit` starts a file's name."""
    derived, hardware = set(), {}
    for record in Store.of(config).records(on_unreadable, commit):
        derived.add(derived_path(config.results_dir, record.hardware, record.commit or ""))
        if record.source == OWN_SOURCE:
            hardware[slug(record.hardware)] = record.hardware
        else:  # its unit may have been unknown to the release that imported it
            record.results = [converted(result) for result in record.results]
        yield record
    paths = [path for path in asv_result_paths(config.results_dir, commit) if path not in derived]
    for record in read_asv_results(config.results_dir, on_unreadable, paths):
        # A derived file whose record is damaged, or in another's store, stays in its series.
        if record.environment == OWN_SOURCE and record.hardware in hardware:
            record.hardware, record.environment = hardware[record.hardware], ""
            record.device = None
        yield record


def _with_early_ones_accepted(history: History, config: Config, timeline: Timeline) -> list[Change]:
    """asv's `regressions_first_commits`: by pattern, a commit up to which none counts, or null."""
    changes = list(history.changes)
    for pattern, name in config.asv.regressions_first_commits.items():
        matches = compile_pattern(pattern, f"regressions_first_commits in {config.path}").match
        last = len(history.commits) if name is None else timeline.position_at_or_before(name)
        for index, change in enumerate(changes):
            if change.position <= last and matches(history.series[change.series].label):
                changes[index] = replace(change, open=False)
    return changes


def _notices(history: History, unreadable: list[UnreadableFile]) -> Iterator[str]:
    measured = {position for track in history.tracks for position in track.positions}
    places = Counter(history.commits[position].place for position in measured)
    if places["unknown"]:
        yield (
            f"Git does not know {places['unknown']:,} of the {count_of(places.total(), 'commit')} "
            "with results, so those are shown by date. A full clone may have them."
        )
    if places["elsewhere"]:
        yield (
            f"{count_of(places['elsewhere'], 'commit')} with results, shown by date, "
            f"{'is' if places['elsewhere'] == 1 else 'are'} not on the first-parent line of "
            f"{history.branch}."
        )
    for error in unreadable[:_MAX_NAMED_FILES]:
        # The site is public: it names a file, but not where this machine keeps it.
        yield f"Passed over {error.path.parent.name}/{error.path.name}: {error.problem}."
    if len(unreadable) > _MAX_NAMED_FILES:
        yield f"Passed over {count_of(len(unreadable) - _MAX_NAMED_FILES, 'more file')}."
