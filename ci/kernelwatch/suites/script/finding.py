"""Recognising benchmark scripts by their text, to offer them to the user."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable
from pathlib import Path

_TIMES = re.compile(
    rb"\bdo_bench\w*\(|\bperf_report\b|torch\.utils(\.| import )benchmark|\bbenchmarker\.benchmark"
)
_RUNS_BY_ITSELF = re.compile(rb"^if __name__ ==|^[\w.]+\.run\(|^(for .*:|main\(\))\s*$", re.M)
_IMPORTED = re.compile(rb"^\s*(?:from|import) +([\w.]+)", re.M)
_ASV_BENCHMARK = re.compile(
    rb"\bKernelBenchmark\b|\bdef ((time|timeraw|track|mem|peakmem)_|(Time|Track|Mem|PeakMem)[A-Z])"
)
_MOST_SHOWN = 5


def find_scripts(root: Path, names: Iterable[str]) -> list[str]:
    """Those of the files that can be run, and that call a timing function or import a caller."""
    texts = {
        n: (root / n).read_bytes() for n in names if n.endswith(".py") and (root / n).is_file()
    }
    timing = [Path(name) for name, text in texts.items() if _TIMES.search(text)]

    def uses_helper(name: str) -> bool:
        modules = {module.decode().rpartition(".")[2] for module in _IMPORTED.findall(texts[name])}
        return any(
            helper.stem in modules and helper.parent in Path(name).parents[:-1] for helper in timing
        )

    return sorted(
        name
        for name, text in texts.items()
        if _RUNS_BY_ITSELF.search(text) and not Path(name).name.startswith("test_")
        if Path(name) in timing or ("bench" in name.lower() and uses_helper(name))
    )


def scripts_in_place_of_asv(root: Path, folder: Path) -> list[str]:
    """The folder's scripts, if it has no benchmark of asv's. Importing them would run them."""
    files = [file for file in folder.rglob("*.py") if file.is_file() and file.is_relative_to(root)]
    scripts = find_scripts(root, (file.relative_to(root).as_posix() for file in files))
    others = (file for file in files if file.relative_to(root).as_posix() not in scripts)
    return [] if any(_ASV_BENCHMARK.search(file.read_bytes()) for file in others) else scripts


def how_to_run(scripts: list[str]) -> str:
    shown = ", ".join(scripts[:_MOST_SHOWN])
    more = f" and {len(scripts) - _MOST_SHOWN} more" if len(scripts) > _MOST_SHOWN else ""
    return (
        f"These scripts run as they are: {shown}{more}. Try `kernelwatch continuous --script "
        f'{shlex.quote(shlex.quote(scripts[0]))}`, and list those that you want under "scripts" '
        "in the config."
    )
