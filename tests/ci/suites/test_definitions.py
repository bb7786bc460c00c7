"""Giving one revision's file some of the other's definitions."""

import pytest

from kernelwatch.source_hashes import NOT_MEASURED
from kernelwatch.suites.edits.definitions import definitions_in, grafted

BASE = b"""
import math
SIZE = 1
TABLE = {}
def _old(): return math.floor(2.5)
def kernel(): return _old()
TABLE["block"] = 1
result = SIZE, kernel(), TABLE
"""
HEAD = b"""
SIZE = 10
TABLE = {}
def _new(): return 20
def kernel(): return _new()
TABLE.update(block=10)
result = SIZE, kernel(), TABLE
"""


def names_after(source):
    exec(source, names := {})
    return names


def test_a_kernel_comes_with_what_only_its_revision_has():
    names = names_after(grafted(HEAD, BASE, {"kernel", "_old", "_new", "math", "TABLE"}))
    assert names["result"] == (10, 2, {"block": 1}) and "_new" not in names


def test_a_size_comes_alone():
    assert names_after(grafted(BASE, HEAD, {"SIZE"}))["result"] == (10, 2, {"block": 1})


def test_a_file_that_needs_no_change_keeps_its_bytes():
    assert grafted(BASE, HEAD, {"result"}) is BASE


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("class A:", '"""Casts."""\nclass A:  # ours\n    """One."""', True),
        ("factor = 1.1", "factor = 3", True),
        ("A.timeout = 1", "A.timeout = 2", True),
        ("\n", "\r\n", True),
        ("class", "\ufeffclass", True),
        ("size = 8", "size = 1", False),
        ("A.timeout", "A.size", False),
        ("size = 8", "size = (", False),
    ],
)
def test_only_what_changes_the_work_is_an_edit(old, new, is_same):
    source = "class A:\n    factor = 1.1\n    size = 8\nA.timeout = 1\n"
    found = (definitions_in(text.encode()) for text in (source, source.replace(old, new)))
    before, after = ([each.text(NOT_MEASURED) for each in names.values()] for names in found)
    assert (before == after) == is_same
