"""What a report calls a case, and the order in which a person would list cases."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from kernelwatch_reports.comparison import Case, Comparison
from kernelwatch_reports.render.formatting import one_line

_UNNAMED = re.compile(r"param\d+")  # what asv calls a parameter that the benchmark did not name
_QUOTED = re.compile(r"'([^']+)'")
_NUMBER = re.compile(r"((?<![\w.])-?\d{1,18}(?:\.\d+)?(?:e[-+]?\d{1,2})?|\d{1,18})", re.ASCII)
_COMMAND = re.compile(r"(?s)((?:[^:]*pytest [^:]*\.py::\S* (?=-))?.*?)(::.*| \(the script\))?")
_PROGRAM = re.compile(r"(?<![^ /])[^ /]+\.py(?![^ :])|(?<=-m )[^ ]+")
_LONG_COMMAND = 40
_MAX_COMMANDS = 20


def with_short_scripts(comparison: Comparison) -> tuple[Comparison, list[str]]:
    """Each long command gives way to its program's name, with a sentence that says so once."""
    split = {case.name: _COMMAND.fullmatch(case.name) for case in comparison.cases}
    commands = dict.fromkeys(parts[1] for parts in split.values() if parts)
    programs = {
        command: found[0]
        for command in commands
        if len(command) > _LONG_COMMAND and " " in command and (found := _PROGRAM.search(command))
    }
    uses, seen, short = Counter([*programs.values(), *commands]), Counter[str](), {}
    for command, program in list(programs.items())[:_MAX_COMMANDS]:
        seen[program] += 1
        short[command] = program + f" ({seen[program]})" * (uses[program] > 1)
    names = {n: short[p[1]] + (p[2] or "") for n, p in split.items() if p and p[1] in short}
    cases = [replace(case, name=names.get(case.name, case.name)) for case in comparison.cases]
    quoted = ((one_line(text).replace("`", "'") for text in pair) for pair in short.items())
    said = [f"`{name}` stands for `{command}`." for command, name in quoted]
    return replace(comparison, cases=cases), said


def benchmark_name(name: str) -> str:
    """Without the method that every KernelBenchmark has."""
    return name.removesuffix(".track_time")


def file_of(name: str) -> str:
    """A test's file, or a script with its arguments. Empty for any other benchmark."""
    return name.partition("::")[0] if re.search(r"\.py($| |::)", name) else ""


def value_text(value: str) -> str:
    """asv writes a string with its quotes."""
    return quoted[1] if (quoted := _QUOTED.fullmatch(value)) else value


def params_text(params: dict[str, str]) -> str:
    """Such as "tokens=512, dtype=bf16"."""
    return ", ".join(
        value_text(value) if _UNNAMED.fullmatch(name) else f"{name}={value_text(value)}"
        for name, value in params.items()
    )


def case_title(name: str, params: dict[str, str]) -> str:
    return f"{benchmark_name(name)} {params_text(params)}" if params else benchmark_name(name)


def case_address(case: Case) -> str:
    """The same in every report, so a link to a case outlives a rerun."""
    return f"case={hashlib.sha256(case.label.encode(errors='replace')).hexdigest()[:12]}"


def natural_ranks(values: Iterable[str]) -> dict[str, int]:
    """2 comes before 10, and (16, 4096) before (128, 64). Mere words keep their author's order."""
    ordered = sorted(dict.fromkeys(values), key=_natural_key)
    return {value: rank for rank, value in enumerate(ordered)}


def _natural_key(text: str) -> list[str | float]:
    parts = _NUMBER.split(text)
    return [float(part) if at % 2 else part for at, part in enumerate(parts)] if parts[1:] else []


def in_natural_order(cases: Iterable[Case]) -> list[Case]:
    """Benchmarks as they first appear, and each one's cases by their parameters."""
    benchmarks: dict[str, list[Case]] = defaultdict(list)
    for case in cases:
        benchmarks[case.name].append(case)
    return [case for members in benchmarks.values() for case in _by_parameters(members)]


def _by_parameters(cases: list[Case]) -> list[Case]:
    ranks = natural_ranks(value for case in cases for value in case.params.values())
    return sorted(cases, key=lambda case: [ranks[value] for value in case.params.values()])
