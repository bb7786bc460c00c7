"""Each table's keys are inferred from it alone. Two that are compared must agree on them."""

from collections.abc import Sequence

from msgspec.structs import replace

from kernelwatch.errors import UserError
from kernelwatch.records.result import Record
from kernelwatch_reports.comparison import Notice
from kernelwatch_reports.render.formatting import clip

_Cases = dict[tuple[str, ...], str]  # by all that names a case but one key: its value of that key


def agree_on_keys(
    base: list[Record], base_keyed: list[Record], head: list[Record], head_keyed: list[Record]
) -> tuple[list[Record], list[Record], list[Notice]]:
    """Each side comes as it reads alone, and with every key. Gives the sides to compare."""
    keys = [key for key in _keys(base_keyed) if key in _keys(head_keyed)]
    if base is not base_keyed and head is not head_keyed:
        # Names alone tell the cases apart, and the other columns may be mere remarks.
        change = next(
            filter(None, (_change(base_keyed, head_keyed, key, []) for key in keys)), None
        )
        remedy = "If these are different cases, name the key columns with --key."
        return base, head, [Notice(message=change, remedy=remedy)] if change else []
    old, new = (
        {r.label for record in side for r in record.results} for side in (base_keyed, head_keyed)
    )
    for key in keys if old - new and new - old else ():
        if change := _change(base_keyed, head_keyed, key, [k for k in keys if k != key]):
            raise UserError(
                f"{change} It is unclear whether that makes it another case.",
                "Name the columns that tell cases apart with --key, and the figures with --value.",
            )
    return _with_only(base_keyed, keys), _with_only(head_keyed, keys), []


def _keys(records: list[Record]) -> list[str]:
    return list(records[0].results[0].params)


def _change(base: list[Record], head: list[Record], key: str, others: Sequence[str]) -> str | None:
    """A key that no case needs, and that differs between the sides, may be a figure instead."""
    old, new = (_without_key(side, key, others) for side in (base, head))
    for case, was in old.items():
        if (now := new.get(case, was)) != was:
            was, now, key = (repr(clip(text, 60)) for text in (was, now, key))
            return f"For {clip(case[1], 80)}, the column {key} is {was} on base and {now} on head."
    return None


def _without_key(records: list[Record], key: str, others: Sequence[str]) -> _Cases:
    """Empty if the key is needed to tell two cases apart."""
    cases = {
        (record.hardware, result.name, *(result.params[k] for k in others)): result.params[key]
        for record in records
        for result in record.results
    }
    return cases if len(cases) == sum(len(record.results) for record in records) else {}


def _with_only(records: list[Record], keys: list[str]) -> list[Record]:
    """The keys in this order, unless the side needs others as well to tell its cases apart."""
    narrowed = []
    for record in records:
        results = [replace(r, params={key: r.params[key] for key in keys}) for r in record.results]
        if len({result.label for result in results}) < len(results):
            return records
        narrowed.append(replace(record, results=results))
    return narrowed
