"""An edit reaches a case by ways that its trace does not show."""

import contextlib
import importlib
import re
import sys
import textwrap
from unittest import mock

import pytest

from kernelwatch.reach.footprint import Footprint
from kernelwatch.reach.saves import Save
from kernelwatch.tracing.tracer import Tracer

# `other` runs first, and uses the edited name openly. Of each [a|b], base has a and head b.
USES = {
    "getattr by a computed name": """
        SIZE = [1|2]
        def other(): return SIZE
        def case(): return globals()["si".upper() + "ZE"]
    """,
    "getattr by a string": """
        import sys
        SIZE = [1|2]
        def other(): return SIZE
        def case(): return getattr(sys.modules[__name__], "SIZE")
    """,
    "generated code in a file of its own": """
        import importlib.util, pathlib, tempfile
        SIZE = [1|2]
        def other(): return SIZE
        def case():
            with tempfile.TemporaryDirectory() as folder:
                file = pathlib.Path(folder, "made.py")
                file.write_text("from toy_ops import SIZE as size")
                spec = importlib.util.spec_from_file_location("made", file)
                spec.loader.exec_module(made := importlib.util.module_from_spec(spec))
            return made.size
    """,
    "a condition on import": """
        FAST = [True|False]
        def other(): return FAST
        if FAST:
            def case(): return 1
        else:
            def case(): return 2
    """,
    "an assertion": """
        LIMIT = [2|0]
        def other(): return LIMIT
        def case(): assert LIMIT > 1
    """,
    "a new registration": """
        TABLE = {"k": lambda: 1}
        def register(f): TABLE["k"] = f; return f
        [|@register]
        def slow(): return 2
        def other(): return slow()
        def case(): return TABLE["k"]()
    """,
    "a default that acts on import": """
        STATE = {}
        def other(x=STATE.setdefault("n", [1|2])): return x
        def case(): return STATE["n"]
    """,
    "a value that acts on import": """
        STATE = {}
        first = STATE.setdefault("n", [1|2])
        def other(): return first
        def case(): return STATE["n"]
    """,
    "a new override that a library calls": """
        class Sizes(dict):
            [pass|def __len__(self): return 2]
        def other(): return "".__len__()
        def case(): return len(Sizes())
    """,
    "the order of a dataclass's fields": """
        import dataclasses
        @dataclasses.dataclass
        class Tile:
            [rows: int; columns: int|columns: int; rows: int]
        def other(): pass
        def case(): return Tile(1, 2).rows
    """,
    "a class's decorator": """
        import dataclasses
        @dataclasses.dataclass(eq=[True|False])
        class Key: pass
        def other(): pass
        def case(): return Key() == Key()
    """,
    "a class's attribute that a library reads": """
        import dataclasses
        @dataclasses.dataclass
        class Tile:
            rows: int = [1|2]
        def other(): return Tile.rows
        def case(): return dataclasses.astuple(Tile())
    """,
    "a cache that an earlier case filled": """
        SEEN = {}
        def pick_a(): return [1|2]
        def picked(kind):
            if kind not in SEEN:
                SEEN.update({kind: globals()[f"pick_{kind}"]()})
            return SEEN.get(kind)
        def other(): return picked("a")
        def case(): return picked("a")
    """,
    "a cached function in a registry": """
        import functools
        ALL = []
        @ALL.append
        @functools.cache
        def pick(): return [1|2]
        def other(): return ALL[0]()
        def case(): return ALL[0]()
    """,
    "a name that is handed on": """
        import toy_sizes
        ROWS = toy_sizes.ROWS
        def other(): return toy_sizes.area()
        def case(): return ROWS
        ---
        ROWS = [1|2]
        def area(): return ROWS
    """,
    "a star import": """
        from toy_sizes import *
        def other(): return area()
        def case(): return ROWS
        ---
        ROWS = [1|2]
        def area(): return ROWS
    """,
    "a module that an earlier case imported": """
        import importlib
        def other(): importlib.import_module("toy_sizes")
        def case(): return importlib.import_module("toy_sizes").ROWS
        ---
        ROWS = int("[1|2]")
    """,
    "a cached partial of a function that is looked up": """
        import functools, toy_sizes
        ALL = {}
        def get(n):
            if n not in ALL: ALL[n] = functools.cache(functools.partial(getattr(toy_sizes, n), 1))
            return ALL[n]
        def other(): return get("kcip"[::-1])()
        def case(): return get("kcip"[::-1])()
        ---
        def pick(x): return [1|2]
    """,
    "a cache that two cases fill from a registry": """
        SEEN, ALL = {}, {}
        def reg(f): ALL["k"] = f; return f
        @reg
        def pick(): return [1|2]
        def other():
            if not SEEN: SEEN[0] = ALL["k"]()
            return SEEN[0]
        def case():
            if not SEEN: SEEN[0] = ALL["k"]()
            return SEEN[0]
    """,
    "a cache that a shared function fills by getattr": """
        import toy_sizes
        SEEN = {}
        def fill(): SEEN[0] = getattr(toy_sizes, "kcip"[::-1])()
        def other():
            if not SEEN: fill()
            return SEEN[0]
        def case():
            if not SEEN: fill()
            return SEEN[0]
        ---
        def pick(): return [1|2]
    """,
    "a cached constant that was looked up": """
        import toy_sizes
        SEEN = {}
        def fill(): SEEN[0] = getattr(toy_sizes, "NIW"[::-1])
        def other():
            if not SEEN: fill()
            return SEEN[0]
        def case():
            if not SEEN: fill()
            return SEEN[0]
        ---
        WIN = [1|2]
        def user(): return WIN
    """,
    "what a star import brings": """
        def tile(): return 1
        from toy_sizes import *
        def other(): pass
        def case(): return tile()
        ---
        __all__ = ([|"tile",])
        def tile(): return 2
        def __dir__(): return __all__
    """,
    "a module's new __getattr__": """
        import toy_sizes
        class P:
            def x(self): return super().__getattr__("a")
        def other(): pass
        def case(): return hasattr(toy_sizes, "fast")
        ---
        [|def __getattr__(n): return "x"]
    """,
    "a new name in a module that is listed": """
        import importlib
        def other(): return importlib.import_module("toy_sizes").use
        def case(): return len(dir(importlib.import_module("toy_sizes")))
        ---
        [|FAST = 1]
        def use(): return FAST
    """,
    "a module that is imported under an alias": """
        import importlib, sys
        sys.modules["legacy"] = importlib.import_module("toy_sizes")
        import legacy
        def other(): return legacy.area()
        def case(): return legacy.ROWS
        ---
        ROWS = [1|2]
        def area(): return ROWS
    """,
    "the base of a registered class": """
        ALL = []
        def reg(c): ALL.append(c); return c
        class A: t = 1
        class B: t = 2
        Base = [A|B]
        @reg
        class C(Base): pass
        def other(): return Base, C
        def case(): return ALL[0].t
    """,
    "a qualified name that is computed": """
        import pkgutil, toy_sizes
        def other(): return toy_sizes.area()
        def case(): return pkgutil.resolve_name("toy_sizes:" + "rows".upper())
        ---
        ROWS = [1|2]
        def area(): return ROWS
    """,
    "a cached property": """
        import functools
        ALL = {}
        def reg(f): ALL["k"] = f; return f
        @reg
        def pick(): return [1|2]
        class C:
            @functools.cached_property
            def t(self): return ALL["k"]()
        ONE = C()
        def other(): return ONE.t
        def case(): return ONE.t
    """,
    "a kept instance of a registered class": """
        ALL, SEEN = {}, {}
        def reg(c): ALL["k"] = c; return c
        @reg
        class K:
            def __init__(self): self.n = [1|2]
        def fill(): SEEN[0] = ALL["k"]()
        def other():
            if not SEEN: fill()
        def case():
            if not SEEN: fill()
            return SEEN[0].n
    """,
}
APART = """
    def shared(f):
        def wrapper(*args): return f(*args)
        return wrapper
    def helper(): return 1
    @shared
    def other(): return helper() + [1|2]
    @shared
    def case(): return helper()
    class Layer:
        def forward(self): return other()
    class Wider(Layer): pass
    __all__ = ["case"]
    __all__.extend(["other"])
"""


def reached(folder, text):
    """Whether the edit is said to reach `case`, and whether it changes what that gives."""
    results, names = [], ["toy_ops.py", "toy_sizes.py"]
    for side in (2, 1):
        (root := folder / str(side)).mkdir()
        source = re.sub(r"\[([^][|]*)\|([^][|]*)]", rf"\{side}", textwrap.dedent(text))
        for name, part in zip(names, [*source.split("---"), ""], strict=False):
            (root / name).write_text(part)
        result, footprints = run(root)
        results.append(result)
    edited = [n for n in names if (root / n).read_text() != (folder / "2" / n).read_text()]
    save = Save(edited, root, folder / "2", footprints, lambda _: False)
    return save.reaches(footprints[1]), results[0] != results[1]


def run(root):
    tracer, footprints = Tracer(), []
    tracer.start(str(root), [str(root)])
    with mock.patch.dict(sys.modules), mock.patch.object(sys, "path", [str(root), *sys.path]):
        with tracer.set_up():
            module = importlib.import_module("toy_ops")
        for function in (module.other, module.case):
            result = "failed"
            with tracer.call(), contextlib.suppress(AssertionError):
                result = function()
            footprints.append(Footprint.of([tracer.take()], root, [], shares_set_up=False))
            tracer.forget_call()
    return result, footprints


@pytest.mark.parametrize("use", USES)
def test_an_edit_that_changes_a_cases_result_reaches_it(tmp_path, use):
    assert reached(tmp_path, USES[use]) == (True, True)


def test_sharing_a_decorator_a_helper_or_a_module_does_not_tie_cases_together(tmp_path):
    assert reached(tmp_path, APART) == (False, False)
