"""The native libraries that this process has loaded, and the kernels that they hold."""

import os
import re
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from kernelwatch.machine_code.cubin import Build, code_sections
from kernelwatch.machine_code.tools import Unreadable, run_tool


def loaded_libraries(folders: Sequence[str] = ("/",)) -> list[str]:
    """The shared objects below these folders that this process has loaded."""
    maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
    below = tuple(f"{Path(folder).resolve()}".rstrip("/") + "/" for folder in folders)
    mapped = re.findall(r" (/.*\.so[.\d]*)$", maps, re.MULTILINE)
    return sorted({path for path in mapped if path.startswith(below)})


def builds_in(library: str, capability: tuple[int, int]) -> dict[str, Build]:
    """By mangled name, the builds that a GPU of this compute capability would run."""
    usable = (f"sm_{capability[0]}{minor}" for minor in range(capability[1] + 1))
    held = builds_by_architecture(library)
    return {name: build for each in usable for name, build in held.get(each, {}).items()}


@cache
def builds_by_architecture(library: str) -> dict[str, dict[str, Build]]:
    held: dict[str, dict[str, Build]] = {}
    with tempfile.TemporaryDirectory() as folder:
        try:
            run_tool("cuobjdump", "--extract-elf", "all", library, folder=folder)
        except Unreadable:  # most libraries hold no GPU code
            return {}
        for path in sorted(Path(folder).iterdir()):
            if target := re.search(r"(sm_\d+)[a-z]?\.cubin$", path.name):
                cubin = path.read_bytes()
                builds = {name: Build(cubin, name) for name in code_sections(cubin)}
                held.setdefault(target[1], {}).update(builds)
    return held
