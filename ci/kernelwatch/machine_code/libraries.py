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


@cache
def builds_in(library: str, capability: tuple[int, int]) -> dict[str, Build]:
    """By mangled name, the builds that a GPU of this compute capability would run."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            run_tool("cuobjdump", "--extract-elf", "all", library, folder=folder)
        except Unreadable:  # most libraries hold no GPU code
            return {}
        usable = []
        for path in Path(folder).iterdir():
            if target := re.search(r"sm_(\d+)(\d)[a-z]?\.cubin$", path.name):
                major, minor = map(int, target.groups())
                if major == capability[0] and minor <= capability[1]:
                    usable.append((minor, path.name, path.read_bytes()))
    return {
        name: Build(cubin, name) for _, _, cubin in sorted(usable) for name in code_sections(cubin)
    }
