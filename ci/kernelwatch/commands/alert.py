"""`alert`: one GitHub issue for each commit with a confirmed regression that is still open."""

from collections import defaultdict

from kernelwatch.config import Config
from kernelwatch.console import say, warn
from kernelwatch.github.client import GitHub, Json
from kernelwatch.history.branch import pull_or_warn, synchronised
from kernelwatch.history.loading import load_history
from kernelwatch.history.store import Store
from kernelwatch.history.traces import IssueLink, Trace, TracedCase
from kernelwatch_reports.history import Commit
from kernelwatch_reports.render.formatting import (
    clip,
    count_of,
    format_interval,
    format_value,
    one_line,
)
from kernelwatch_reports.render.markdown_text import code_span, inline_code, prose, table_row

# With the longest names, this many rows stay under GitHub's 65,536 characters.
_MAX_ROWS = 50
_MAX_AT_ONCE = 10

_Rows = list[tuple[str, TracedCase]]  # each with its hardware


def preview_issues(config: Config) -> None:
    pull_or_warn(config)
    due = _due(config, Store.of(config))
    for commit, rows in due:
        say(f"# {_title(commit, rows)}\n\n{_body(commit, rows)}\n")
    say(f"{count_of(len(due), 'issue')} to open.")


def open_issues(config: Config) -> None:
    with synchronised(config) as store:
        due = _due(config, store)
        say(f"{count_of(len(due), 'issue')} to open.")
        if not due:
            return
        github = GitHub.from_environment()
        for commit, rows in due[:_MAX_AT_ONCE]:
            issue = _open_once(github, config.settings.comment.author, commit, rows)
            link = IssueLink(format=1, commit=commit.id, url=str(issue.get("html_url", "")))
            store.write("issues", "github", commit.id, link)
            say(f"{commit.id[:8]}: {link.url}")
        if len(due) > _MAX_AT_ONCE:
            say(f"The other {len(due) - _MAX_AT_ONCE} wait for the next run.")


def _due(config: Config, store: Store) -> list[tuple[Commit, _Rows]]:
    history = load_history(config, warn)
    regressed = {c.position for c in history.changes if c.outcome == "confirmed" and c.open}
    linked = {link.commit for link in store.read_all("issues", IssueLink, lambda error: None)}
    rows: dict[str | None, dict[tuple[str, str, str | None], TracedCase]] = defaultdict(dict)
    for trace in store.read_all("traces", Trace, lambda error: None):
        for case in trace.cases:
            rows[case.commit][trace.hardware, case.label, case.metric] = case
    due = []
    for commit in (history.commits[position] for position in sorted(regressed, reverse=True)):
        if commit.id not in linked and rows[commit.id]:
            found = [(hardware, case) for (hardware, _, _), case in rows[commit.id].items()]
            due.append((commit, sorted(found, key=lambda row: -_factor(row[1]))))
    return due


def _open_once(github: GitHub, author: str, commit: Commit, rows: _Rows) -> Json:
    def existing() -> Json | None:
        # Closed ones count: closing the issue is how a team accepts the regression.
        for issue in github.get_all("issues", {"state": "all", "creator": author}):
            if "pull_request" not in issue and (issue.get("body") or "").startswith(
                _marker(commit)
            ):
                return issue
        return None

    content = {"title": _title(commit, rows), "body": _body(commit, rows)}
    return existing() or github.post("issues", content, find_existing=existing)


def _marker(commit: Commit) -> str:
    return f"<!-- kernelwatch regression {commit.id} -->"


def _factor(case: TracedCase) -> float:
    return max(case.ratio, 1 / case.ratio) if case.ratio else float("inf")


def _title(commit: Commit, rows: _Rows) -> str:
    worst = rows[0][1]
    others = len({case.label for _, case in rows}) - 1
    more = f" and {others} more" if others else ""
    return f"Regression at {commit.id[:8]}: {clip(one_line(worst.label), 140)} {worst.change}{more}"


def _body(commit: Commit, rows: _Rows) -> str:
    worst = rows[0][1]
    base = (worst.parent or "")[:12]
    if worst.suspects > 1:
        certainty = (
            f"The {count_of(worst.suspects - 1, 'commit')} before it did not run, so the cause "
            f"may be any commit after {base}, against which it was measured side by side."
        )
    else:
        certainty = "It was measured side by side with its parent to confirm this."
    lines = [
        _marker(commit),
        f"Commit {commit.id}, {inline_code(commit.subject)}, made "
        f"{count_of(len({case.label for _, case in rows}), 'case')} worse. {certainty}",
        "",
        table_row("Case", "Hardware", "Before", "After", "Change"),
        table_row("---", "---", "--:", "--:", "---"),
    ]
    for hardware, case in rows[:_MAX_ROWS]:
        values = (prose(format_value(value, case.unit)) for value in (case.before, case.after))
        change = f"{case.change} {format_interval(case.ratio, case.interval)}".rstrip()
        names = code_span(case.label), prose(clip(hardware, 80))
        lines.append(table_row(*names, *values, prose(change) if case.metric else change))
    if len(rows) > _MAX_ROWS:
        lines += ["", f"The dashboard has the other {len(rows) - _MAX_ROWS:,}."]
    if cause := next((case.cause for _, case in rows if case.cause), None):
        lines += ["", prose(cause, in_table=False)]
    lines += ["", f"To see why: `kernelwatch continuous {base} {commit.id[:12]}`"]
    lines += ["", "If the change is intended, close this issue. It will not be opened again."]
    return "\n".join(lines)
