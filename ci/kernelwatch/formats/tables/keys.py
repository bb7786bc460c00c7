"""Each table's keys are inferred from it alone. Two that are compared must agree on them."""

from msgspec.structs import replace

from kernelwatch.errors import UserError
from kernelwatch.formats.tables.columns import REMEDY
from kernelwatch.records.result import Record, Result
from kernelwatch_reports.comparison import Notice
from kernelwatch_reports.render.formatting import clip

Sides = tuple[list[Record], list[Record]]
FIGURE = "figure"  # the key that says which of a row's figures a case is


def agree_on_keys(
    base: list[Record], head: list[Record], *, are_lists: bool
) -> tuple[Sides, list[Notice]]:
    """The sides with the keys that both have. Lists are told apart by their names alone."""
    on_head = _keys(head)
    keys = [key for key in _keys(base) if key in on_head and key != FIGURE]
    kept = [] if are_lists else keys
    old, new = ({result.label for result in _results(side)} for side in (base, head))
    notices = []
    for key in keys if old - new and new - old and base[0].source in ("csv", "json") else ():
        if change := _change(base, head, key, [*(k for k in kept if k != key), FIGURE]):
            if not are_lists:
                raise UserError(f"{change} It is unclear whether that makes another case.", REMEDY)
            notices = [Notice(message=change, remedy=REMEDY)]
    return (_narrowed(base, [*kept, FIGURE]), _narrowed(head, [*kept, FIGURE])), notices


def _results(records: list[Record]) -> list[Result]:
    return [result for record in records for result in record.results]


def _keys(records: list[Record]) -> dict[str, None]:
    return dict.fromkeys(key for result in _results(records) for key in result.params)


def _change(base: list[Record], head: list[Record], key: str, others: list[str]) -> str | None:
    """A key that no case needs, and that differs between the sides, may be a figure instead."""
    old, new = (
        {
            (record.hardware, r.name, *map(r.params.get, others)): r.params.get(key, "")
            for record in side
            for r in record.results
        }
        for side in (base, head)
    )
    is_needed = len(old) < len(_results(base)) or len(new) < len(_results(head))
    for case, was in () if is_needed else old.items():
        if (now := new.get(case, was)) != was:
            was, now, key, name = (clip(str(text), 60) for text in (was, now, key, case[1]))
            return f"For {name}, the column {key!r} is {was!r} on base and {now!r} on head."
    return None


def with_only(result: Result, keys: list[str]) -> Result:
    return replace(result, params={key: result.params[key] for key in keys if key in result.params})


def _narrowed(records: list[Record], keys: list[str]) -> list[Record]:
    """The keys in this order, unless the side needs others as well to tell its cases apart."""
    narrowed = [replace(r, results=[with_only(x, keys) for x in r.results]) for r in records]
    is_clear = all(len({x.label for x in r.results}) == len(r.results) for r in narrowed)
    return narrowed if is_clear else records
