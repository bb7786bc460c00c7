import textwrap

import pytest

from kernelwatch.reach.saves import Footprint, Save

FILES = {
    "sizes.py": "BLOCK = 64\nWIDE = 2 * BLOCK\nFLAG = 1",
    "cast.py": """
        from sizes import WIDE as TILE

        @triton.jit
        def inlined(x):
            return x + 1

        @triton.jit
        def kernel(x):
            return inlined(x)

        def cast(x):
            return kernel(x, TILE)

        def dispatch(x):
            return cast(x) or never(x)

        def never(x):
            return 3
    """,
    "gemm.py": "BLOCK = 128\nregister(4)\ndef gemm(x):\n    return BLOCK",
    "judge.py": "def expected(x):\n    return 5",
    "table.json": "[6]",
}


def footprint(files, functions, judges=()):
    functions = frozenset((files[0], name) for name in functions)
    return Footprint(*map(frozenset, (files, files, functions, functions, judges, ())))


CASES = {
    "cast": footprint(["cast.py", "sizes.py"], ["dispatch", "cast", "kernel"], ["judge.py"]),
    "gemm": footprint(["gemm.py", "table.json", "cast.py"], ["gemm"]),
}


@pytest.mark.parametrize(
    ("old", "new", "reached"),
    [
        ("return BLOCK", "return BLOCK  # a comment", []),
        ("return 3", "return 4", []),
        ("return inlined(x)", "return inlined(-x)", ["cast"]),
        ("x + 1", "x + 2", ["cast"]),
        ("BLOCK = 64", "BLOCK = 32", ["cast"]),
        ("BLOCK = 128", "BLOCK = 32", ["gemm"]),
        ("FLAG = 1", "FLAG = 0", ["cast"]),
        ("register(4)", "register(8)", ["gemm"]),
        ("return 5", "return 7", ["cast"]),
        ("[6]", "[7]", ["gemm"]),
    ],
)
def test_an_edit_reaches_the_cases_that_used_what_it_changed(tmp_path, old, new, reached):
    for side, word in (("old", old), ("new", new)):
        (tmp_path / side).mkdir()
        for name, text in FILES.items():
            (tmp_path / side / name).write_text(textwrap.dedent(text).replace(old, word))
    edited = [name for name, text in FILES.items() if old in text]
    save = Save(edited, tmp_path / "old", tmp_path / "new", list(CASES.values()), lambda _: False)
    assert [name for name, each in CASES.items() if save.reaches(each)] == reached
