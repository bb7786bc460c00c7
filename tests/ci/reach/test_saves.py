"""Two cases are traced in one process, and then a file is edited."""

import importlib
import sys
import textwrap

import pytest

from kernelwatch.reach.footprint import Footprint
from kernelwatch.reach.saves import Save
from kernelwatch.tracing.trace import Lines, Trace
from kernelwatch.tracing.tracer import Tracer

SIZES = "TILE = 1\nOTHER = 5\ndef tile():\n    return 2\ndef other():\n    return OTHER\n"
CONSTANT, FUNCTION = ("TILE = 1", "TILE = 7"), ("return 2", "return 7")
NAMES = "NAME, FUNCTION = 'elit'[::-1].upper(), 'elit'[::-1]\n"


def job(first, second, around="", edit=CONSTANT, reached=("first", "second"), **files):
    """The cases' expressions, the rest of their module, an edit, and which of them it reaches."""
    text = f"import sizes\n{NAMES}{textwrap.dedent(around)}\n"
    text += f"def first():\n    return {first}\ndef second():\n    return {second}\n"
    return {"sizes": SIZES, "cases": text, **files}, edit, list(reached)


def only_second(*arguments, **options):
    return job("sizes.other()", *arguments, **options, reached=["second"])


def looking_up(expression, around=""):
    """The first case names the constant, so that it does not seem unused."""
    return job("sizes.TILE", expression, around)


MEMO = """
    def memo(function, kept={}):
        def wrapper(*key):
            if (function, key) not in kept:
                kept[function, key] = function(*key)
            return kept[function, key]
        return wrapper
"""
RECORD = "import typing\nclass Tile(typing.NamedTuple):\n    rows: int\n"
HOOKED = """
from dataclasses import dataclass
@dataclass
class Tile:
    rows: int
    def __post_init__(self): ...
"""
KERNELS = """
    class triton:
        jit = staticmethod(lambda function: function)
    @triton.jit
    def inlined():
        return 3
    @triton.jit
    def kernel(compiles=False):
        return compiles and inlined()
"""
JOBS = {
    "a comment": job("sizes.TILE", "0", edit=("TILE = 1", "TILE = 1  # Why."), reached=[]),
    "a constant": only_second("sizes.TILE"),
    "a function": only_second("sizes.tile()", edit=FUNCTION),
    "a constant made of another": only_second("WIDE", "WIDE = 2 * sizes.TILE"),
    "a record": only_second("T[0]", RECORD + "T = Tile(sizes.TILE)"),
    "a call that may do more than a record's": job("0", "T", "T = print(sizes.TILE)"),
    "a record with a hook": job("0", "T", HOOKED + "T = Tile(sizes.TILE)"),
    "a namesake in a library": job(
        "0 if NAME else math.tile()", "sizes.tile()", "import math", FUNCTION, ["second"]
    ),
    "text that is run": job("sizes.TILE", "eval('sizes.OTHER'[:])", reached=["first"]),
    "a constant under another name": only_second("T", "from sizes import TILE as T"),
    "a constant that nothing names": job("0", "0"),
    "a re-export": only_second("api.TILE", "import api", api="from sizes import TILE"),
    "a re-export of all": only_second("api.TILE", "import api", api="from sizes import *"),
    "a module under another name": only_second(
        "api.it.TILE", "import api", api="import sizes as it"
    ),
    "a parameter named as a module": only_second(
        "read(sizes)", "import api\ndef read(api):\n    return api.TILE", api="TILE = 0"
    ),
    "a namesake in another module": job(
        "api.TILE", "sizes.TILE", "import api", reached=["second"], api="TILE = 0"
    ),
    "getattr": looking_up("getattr(sizes, NAME)"),
    "getattr on a rare path": looking_up("rare()", "def rare():\n if not NAME:\n  vars(sizes)"),
    "getattr on an attribute": looking_up("getattr(C.it, NAME)", "class C:\n    it = sizes"),
    "getattr on a result": looking_up("getattr(__import__('sizes'), NAME)"),
    "getattr in a loop": looking_up("[getattr(m, NAME, 0) for m in (0, __import__('sizes'))]"),
    "getattr on import": looking_up("KEPT", "KEPT = getattr(__import__('sizes'), NAME)"),
    "a library that is handed the module": looking_up("('{0.%s}' % NAME).format(sizes)"),
    "a format": looking_up("'{0.TILE}'.format(__import__('sizes'))"),
    "eval": looking_up("eval('sizes.' + NAME)"),
    "getattr on something else": job(
        "sizes.TILE",
        "read(3, 'real') + getattr(math, 'pi'[:])",
        "import math\ndef read(owner, name):\n    return getattr(owner, name)",
        reached=["first"],
    ),
    "getattr of another name": job(
        "sizes.TILE", "getattr(sizes, KEY)", "KEY = 'OTHER'", reached=["first"]
    ),
    "a cache in a dict": job(
        "get()",
        "get()",
        """
        KEPT = {}
        def get():
            if not KEPT:
                KEPT[0] = getattr(sizes, FUNCTION)()
            return KEPT[0]
        """,
        FUNCTION,
    ),
    "a cache in a decorator": job(
        "KEPT['a']()",
        "KEPT['a']()",
        MEMO + "    KEPT = {'a': memo(getattr(sizes, FUNCTION))}",
        FUNCTION,
    ),
    "a cache without frames": job(
        "get()",
        "globals()['teg'[::-1]]()",
        "import functools\n@functools.cache\ndef get():\n    return getattr(sizes, FUNCTION)()",
        FUNCTION,
    ),
    "one lookup that finds two functions": job(
        "through('rehto'[::-1])",
        "through(FUNCTION)",
        "def through(name):\n    return getattr(sizes, name)()",
        ("return OTHER", "return 7"),
        ["first"],
    ),
    "a cache that answers one lookup of two": job(
        "through(FUNCTION)",
        "through(FUNCTION) + through('rehto'[::-1])",
        "from functools import cache\n@cache\ndef through(name):\n return getattr(sizes, name)()",
        FUNCTION,
    ),
    "getattr on a re-export of all": job(
        "sizes.TILE", "getattr(api, NAME)", "import api", api="from sizes import *"
    ),
    "another function by getattr": only_second("getattr(sizes, FUNCTION)()", edit=FUNCTION),
    "a rare path that is only set up on import": only_second(
        "sizes.tile()", "def set_up():\n    return NAME or sizes.tile()\nset_up()", FUNCTION
    ),
    "an import by the earlier case": job(
        "__import__('late').KEPT",
        "__import__('late').KEPT",
        edit=FUNCTION,
        late="import sizes\nKEPT = getattr(sizes, 'elit'[::-1])()",
    ),
    "a thread": job(
        "sizes.tile()",
        "ThreadPoolExecutor().submit(getattr(sizes, FUNCTION)).result()",
        "from concurrent.futures import ThreadPoolExecutor",
        FUNCTION,
    ),
    "the order of statements": job(
        "0", "B", "A = 1\nB = A\nA = 2", ("B = A\nA = 2", "A = 2\nB = A")
    ),
    "a name set within an expression": job("A", "B", "A = (B := 3)", ("B := 3", "B := 4")),
    "a docstring that is read": job(
        "0", "api.SOURCE", "import api", ("quick", "slow"), api='"""quick"""\nSOURCE = __doc__'
    ),
    "a namesake in Python's library": only_second(
        "pow(2, 3)", "from math import pow", edit=("from math", "from operator")
    ),
    "a module that is also read as text": job(
        "sizes.tile()", "open(sizes.__file__).close()", edit=FUNCTION
    ),
}


def footprints(root, names):
    tracer, found = Tracer(), {}
    tracer.start(str(root), [str(root)])
    try:
        with tracer.set_up():
            cases = importlib.import_module("cases")
        for name in ("first", "second"):
            with tracer.call():
                getattr(cases, name)()
            found[name] = Footprint.of([tracer.take()], root, (), shares_set_up=False)
            tracer.forget_call()
    finally:
        for name in names:
            sys.modules.pop(name, None)
    return found


def reached_by(tmp_path, monkeypatch, files, edit, **options):
    old, new = edit
    for side, word in (("old", old), ("new", new)):
        (tmp_path / side).mkdir()
        for module, text in files.items():
            (tmp_path / side / f"{module}.py").write_text(text.replace(old, word))
    monkeypatch.syspath_prepend(tmp_path / "old")
    cases = footprints(tmp_path / "old", files)
    (edited,) = [f"{module}.py" for module, text in files.items() if old in text]
    roots = tmp_path / "old", tmp_path / "new"
    save = Save([edited], *roots, [*cases.values()], lambda _: False, **options)
    return [name for name, each in cases.items() if save.reaches(each)]


@pytest.mark.parametrize("name", JOBS)
def test_an_edit_reaches_the_cases_that_may_use_what_it_changed(tmp_path, monkeypatch, name):
    files, edit, reached = JOBS[name]
    assert reached_by(tmp_path, monkeypatch, files, edit) == reached


CHAIN = "".join(f"def f{n + 1}():\n    return f{n}()\n" for n in range(1100))
NEVER_RUN = {
    "an inlined kernel": only_second("kernel()", KERNELS, edit=("return 3", "return 4")),
    "a rare path": only_second("0 if NAME else sizes.tile()", edit=FUNCTION),
    "a rare path by a qualified name": only_second(
        "0 if NAME else resolve_name('sizes:tile')()", edit=FUNCTION
    ),
    "a chain that is longer than Python's stack": only_second(
        "NAME or f1100()", f"from sizes import tile as f0\n{CHAIN}", FUNCTION
    ),
}


@pytest.mark.parametrize(
    ("is_watched", "reached"), [(True, ["second"]), (False, ["first", "second"])]
)
@pytest.mark.parametrize("name", NEVER_RUN)
def test_code_that_no_case_ran_reaches_all_who_import_it_or_in_a_watch_those_who_name_it(
    tmp_path, monkeypatch, name, is_watched, reached
):
    assert reached_by(tmp_path, monkeypatch, *NEVER_RUN[name][:2], is_watched=is_watched) == reached


def test_a_constant_reaches_a_case_through_a_reference_that_nothing_else_imports(tmp_path):
    for side in ("old", "new"):
        (tmp_path / side).mkdir()
        (tmp_path / side / "sizes.py").write_text(f"EPS = {side!r}\ndef other(): return EPS")
        (tmp_path / side / "judge.py").write_text("from sizes import EPS\ndef ref(): return EPS")
    traces = [Trace(called=Lines({"sizes.py": 1 << 2})), Trace(called=Lines({"apart.py": 1 << 1}))]
    uses = [(traces[0], []), (traces[1], ["judge.py"]), (traces[1], [])]
    cases = [Footprint.of([t], tmp_path / "old", files, shares_set_up=False) for t, files in uses]
    save = Save(["sizes.py"], tmp_path / "old", tmp_path / "new", cases, lambda _: False)
    assert list(map(save.reaches, cases)) == [True, True, False]


def test_an_edit_of_its_references_file_reaches_a_case(tmp_path):
    for side in ("old", "new"):
        (tmp_path / side).mkdir()
        (tmp_path / side / "judge.py").write_text(f"def expected():\n    return {side!r}")
    cases = [Footprint.of([], tmp_path, each, shares_set_up=False) for each in (["judge.py"], [])]
    save = Save(["judge.py"], tmp_path / "old", tmp_path / "new", cases, lambda _: False)
    assert list(map(save.reaches, cases)) == [True, False]
