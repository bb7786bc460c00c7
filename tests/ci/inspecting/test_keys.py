"""Equal keys spare a compile, so whatever could change a kernel's code must change its key."""

import enum
import runpy
import sys
from types import ModuleType

import pytest

from kernelwatch.inspecting.keys import Description

pytest.importorskip("triton", minversion="3.6")

CONSTANTS = """
import enum, functools, dataclasses
import triton
import triton.language as tl
STEPS = tl.constexpr({module})
UNUSED = {unused}
class Tile:
    WIDTH = tl.constexpr({attribute})
@dataclasses.dataclass(slots=True)
class Shape:
    rows: int
SHAPE = tl.constexpr(Shape({slot}))
TABLE = {{"wide": {entry}}}
scaled = functools.partial(pow, {partial})
@functools.cache
def looked_up():
    return TABLE["wide"] * {cached}
@triton.constexpr_function
def width():
    return looked_up() + scaled(2)
@triton.jit
def helper(x, by: tl.constexpr = {default}):
    return x * by + {callee}
"""
KERNEL = """{comment}
import triton
import triton.language as tl
import constants
DTYPE = tl.constexpr(tl.{dtype})
store = {unused}
@triton.jit
def kernel(x):{comment}
    total = constants.STEPS + constants.Tile.WIDTH + constants.SHAPE.rows + constants.width()
    tl.store(x, constants.helper(total).to(DTYPE) + {body})
"""
NUMBERS = ("module", "attribute", "slot", "entry", "partial", "cached", "default", "callee", "body")


@pytest.fixture
def key(tmp_path, monkeypatch):
    def of(**changes):
        values = dict.fromkeys(NUMBERS, 1) | {"unused": 1, "comment": "", "dtype": "float32"}
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        folder.mkdir()
        for name, text in (("constants", CONSTANTS), ("kernel", KERNEL)):
            (folder / f"{name}.py").write_text(text.format(**values | changes))
        monkeypatch.setitem(sys.modules, "constants", module := ModuleType("constants"))
        file = folder / "constants.py"
        exec(compile(file.read_text(), file, "exec"), vars(module))
        kernel = runpy.run_path(str(folder / "kernel.py"))["kernel"]
        return Description(kernel, revision=str(folder)).digest

    return of


@pytest.mark.parametrize("change", [{}, {"comment": "\n    # why\n"}, {"unused": 2}], ids=str)
def test_another_folder_a_comment_or_an_unused_constant_leaves_the_key(key, change):
    assert key() == key(**change)


@pytest.mark.parametrize("change", [*({n: 2} for n in NUMBERS), {"dtype": "float16"}], ids=str)
def test_whatever_the_front_end_could_read_changes_the_key(key, change):
    assert key() != key(**change)


def test_what_cannot_be_described_is_never_equal_across_revisions():
    unknowable = (x for x in ())
    assert Description(unknowable, "base").digest != Description(unknowable, "head").digest


@pytest.mark.parametrize("base", [enum.Enum, tuple], ids=str)
def test_a_constants_own_properties_count(base):
    def key(step):
        class Mode(base):
            A = 1
            size = property(lambda _: step)

        return Description(Mode.A if base is enum.Enum else Mode(), "either").digest

    assert key(1) == key(1) != key(2)


def test_a_module_that_is_passed_as_a_constant_may_have_changed():
    constants = {(1,): ModuleType("tiles")}
    assert Description(constants, "base").digest != Description(constants, "head").digest


def test_a_module_that_a_kernel_reads_and_also_hands_on_may_have_changed(key):
    handing_on = {"body": "constants.helper(total, constants)"}
    assert key(**handing_on) != key(**handing_on, unused=2)
