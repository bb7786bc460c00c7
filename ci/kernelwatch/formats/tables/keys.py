"""Each table's keys are inferred from it alone. Two that are compared must agree on them."""

from msgspec.structs import replace

from kernelwatch.errors import UserError
from kernelwatch.formats.tables.columns import REMEDY
from kernelwatch.records.result import Record, Result
from kernelwatch_reports.render.formatting import clip

Sides = tuple[list[Record], list[Record]]
FIGURE = "figure"  # the key that says which of a row's figures a case is


def agree_on_keys(
    base: list[Record], head: list[Record], *, are_lists: bool
) -> tuple[Sides, dict[str, str]]:
    """The sides with the keys that both have. Lists are told apart by their names alone, so for
    them it also gives, by name, how a key changed."""
    on_head = _keys(head)
    keys = [key for key in _keys(base) if key in on_head and key != FIGURE]
    kept = [FIGURE] if are_lists else [*keys, FIGURE]
    old, new = ({result.label for result in _results(side)} for side in (base, head))
    changes: dict[str, str] = {}
    for key in keys if old - new and new - old and base[0].source in ("csv", "json") else ():
        changes.update(_changes(base, head, key, [k for k in kept if k != key]))
    for change in () if are_lists else changes.values():
        raise UserError(f"{change} It is unclear whether that makes another case.", REMEDY)
    return (_narrowed(base, kept), _narrowed(head, kept)), changes


def _results(records: list[Record]) -> list[Result]:
    return [result for record in records for result in record.results]


def _keys(records: list[Record]) -> dict[str, None]:
    return dict.fromkeys(key for result in _results(records) for key in result.params)


def _changes(base: list[Record], head: list[Record], key: str, others: list[str]) -> dict[str, str]:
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
    said = "For {}, the column {!r} is {!r} on base and {!r} on head."
    changed = ((str(c[1]), was, new[c]) for c, was in old.items() if new.get(c, was) != was)
    return {n: clip(said.format(n, key, a, b), 300) for n, a, b in changed if not is_needed}


def with_only(result: Result, keys: list[str]) -> Result:
    return replace(result, params={key: result.params[key] for key in keys if key in result.params})


def _narrowed(records: list[Record], keys: list[str]) -> list[Record]:
    """The keys in this order, unless the side needs others as well to tell its cases apart."""
    narrowed = [replace(r, results=[with_only(x, keys) for x in r.results]) for r in records]
    is_clear = all(len({x.label for x in r.results}) == len(r.results) for r in narrowed)
    return narrowed if is_clear else records
