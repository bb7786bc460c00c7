"""A table's entries, and whether a case has read each of those that changed.

No trace shows which entry a lookup took. So other work speaks for an entry only if nothing else
can explain that work, and among several changed entries, only if the case's sizes name it alone.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

Entries = Mapping[tuple[str, ...], str]  # their values, by the keys that lead to each

_FIELD = re.compile(r"'([A-Z_]+|num_\w+)'")  # of a kernel's config, which is read as a whole
_ROWS = ast.Dict | ast.List | ast.Tuple


def entries_of(node: ast.AST, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], str]]:
    parts: list[tuple[str, ast.AST]] = []
    match node:
        case ast.Dict(names, values):
            parts = [(ast.unparse(k or v), v) for k, v in zip(names, values, strict=True)]
            is_flat = not any(isinstance(n, ast.Dict) for v in values for n in ast.walk(v))
            is_worded = bool(keys) and not any(re.search(r"\d", key) for key, _ in parts)
            if not parts:
                return
            if is_flat and (is_worded or all(_FIELD.fullmatch(key) for key, _ in parts)):
                parts = []
        case ast.List(rows) if all(isinstance(row, _ROWS) for row in rows):
            for row in rows:  # each goes by its first value
                first = (getattr(row, "values", None) or getattr(row, "elts", None) or [row])[0]
                yield (*keys, ast.unparse(row), ast.unparse(first)), ""
            return
        case ast.IfExp(_, body, orelse):
            parts = [("if", body), ("else", orelse)]
    for key, value in parts:
        yield from entries_of(value, (*keys, key))
    if not parts:
        yield keys, ast.unparse(node)


def entries_in(text: str) -> Entries:
    """Those of JSON, which Python's parser can read; or else a file's lines."""
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        return dict(entries_of(ast.parse(text.strip(), mode="eval").body))
    lines = (line.strip() for line in ("" if "\0" in text else text).splitlines())
    return {(line, re.split(r"[\s,:=]", line)[0]): "" for line in lines if line[:1] not in "#"}


def words_in(*texts: object) -> frozenset[str]:
    return frozenset(re.findall(r"\d+|[a-zA-Z]{2,}", " ".join(map(str, texts))))


def has_several(old: Entries, new: Entries) -> bool:
    return max(len(old), len(new)) > 1


def are_all_read(old: Entries, new: Entries, cases: Sequence[frozenset[str]]) -> bool:
    """`cases` are the words of those whose other work only this table can explain."""
    changed = [keys for keys in new if old.get(keys) != new[keys]]
    added = [keys[-1:] for keys in changed if keys not in old]
    for keys in old.keys() - new.keys():  # a row that is edited leaves, and another arrives
        if keys[-1:] in added:
            added.remove(keys[-1:])
        else:
            changed.append(keys)
    if len(changed) < 2:
        return bool(cases) or not changed
    names = {keys: words_in(*keys[-1:]) for keys in changed}
    named = ([keys for keys in changed if names[keys] <= words] for words in cases)
    return len({found[0] for found in named if len(found) == 1}) == len(changed)
