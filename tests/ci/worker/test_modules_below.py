import sys
from pathlib import Path
from types import ModuleType

from kernelwatch.worker import leftovers


def test_an_object_that_poses_as_a_module_is_passed_over(monkeypatch):
    class CffiLibrary:
        __slots__ = ()
        __class__ = ModuleType

    monkeypatch.setitem(sys.modules, "_compiled.lib", CffiLibrary())
    assert leftovers in leftovers.modules_below([str(Path(leftovers.__file__).parent)])
