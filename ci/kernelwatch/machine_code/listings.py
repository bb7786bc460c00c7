"""SASS, PTX and TTGIR without whatever a compiler numbers afresh after any edit.

Registers, labels, addresses and source positions are blanked. What is left of a line is its
operation, its types and its constants, so two listings differ only where the code does.
"""

import re
import tempfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from kernelwatch.machine_code.cubin import Build
from kernelwatch.machine_code.tools import run_tool

LABEL = "label:"


class Line(NamedTuple):
    text: str
    source: str = ""  # such as "softmax.py:41"


def _rules(*pairs: tuple[str, str]) -> list[tuple[re.Pattern[str], str]]:
    return [(re.compile(pattern), replacement) for pattern, replacement in pairs]


_SASS_INSTRUCTION = re.compile(r"\s*/\*[0-9a-f]{4,}\*/\s+(.*?)\s*;")
_SASS_SOURCE = re.compile(r'\s*//## File "(.*?)", line (\d+)')
_SASS_RULES = _rules(
    (r"\.reuse|\.NOREUSE|g?desc\[UR\d+\](?=\[)", ""),
    (r"\b(U?[RP]|S?B)\d+\b", r"\1"),
    (r"`\(.*\)", "label"),
    (r"\bc\[(0x\w+)\]\[[^\]]*\]", r"c[\1]"),
    (r"\+-?0x[0-9a-f]+\]", "]"),
    (r"\s+", " "),
)
_PTX_SKIPPED = re.compile(r"$|\.(loc|file|reg|version|target|address_size)\b|\$L__(tmp|func)")
_PTX_SOURCE = re.compile(r"\s*\.loc\s.*[ \[]([^\s:]+):(\d+):\d+[ \]]*$")
_PTX_RULES = _rules(
    (r"//.*", ""),
    (r"\$L__BB\w+", "label"),
    (r"(%(?:rd|rs|fd|[rfph]))\d+\b", r"\1"),
    (r"\w+_param_\d+", "param"),
    (r"\s*\+\s*-?\d+\s*\]", "]"),
    (r"(?<=\[) | (?=\])", ""),
    (r"\s+", " "),
)
_AMDGCN_SOURCE = re.compile(r"\s*\.loc\s.*?; (?:\S*/)?([^\s:/]+:\d+)")
_AMDGCN_RULES = _rules(
    (r";.*| offset\d?:-?\d+", ""),
    (r"\b([vsa])(\d+\b|\[\d+:\d+\])", r"\1"),
    (r"\.LBB\w+", "label"),
    (r"\s+", " "),
)
_TTGIR_RULES = _rules(
    (r"^#loc.*| loc\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)", ""),
    (r"%[\w$.#-]+", "%_"),
    (r"#(blocked|linear|shared|mma)\d+", r"#\1"),
)


def sass(build: Build) -> list[Line]:
    """Raises Unreadable if nvdisasm is missing or fails."""
    if build.sass is not None:
        return [Line(*line) for line in build.sass]
    if build.amdgcn:
        return normalise_amdgcn(build.amdgcn)
    # A function's index in the symbol table. Older toolkits keep its registers in the top byte.
    symbols = ",".join(str(section.info & 0xFFFFFF) for section in build.sections().values())
    only = ("--cuda-function-index", symbols) if build.function else ()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.cubin").write_bytes(build.cubin)
        options = ("--print-code", "--print-line-info", *only)
        return normalise_sass(run_tool("nvdisasm", *options, "kernel.cubin", folder=folder))


def normalise_sass(listing: str) -> list[Line]:
    lines, source = [], ""
    for line in listing.splitlines():
        if instruction := _SASS_INSTRUCTION.match(line):
            if instruction[1] != "NOP":
                lines.append(Line(_apply(_SASS_RULES, instruction[1]), source))
        elif line.startswith(".L_"):
            lines.append(Line(LABEL, source))
        elif (place := _SASS_SOURCE.match(line)) and "/triton/language/" not in place[1]:
            source = f"{PurePosixPath(place[1]).name}:{place[2]}"
    return lines


def normalise_amdgcn(listing: str) -> list[Line]:
    lines, source = [], ""
    for line in listing.partition(".amdgpu_metadata")[0].splitlines():
        if place := _AMDGCN_SOURCE.match(line):
            source = place[1]
        elif line.startswith(".LBB") or re.match(r"\s+(?!s_nop)[a-z]", line):
            lines.append(Line(_apply(_AMDGCN_RULES, line).strip(), source))
    return lines


def normalise_ptx(listing: str) -> list[Line]:
    lines, source = [], ""
    for line in re.split(r"\n\s*\.section\s+\.debug", listing, maxsplit=1)[0].splitlines():
        if place := _PTX_SOURCE.match(line):
            source = f"{place[1]}:{place[2]}"
        if not _PTX_SKIPPED.match(text := _apply(_PTX_RULES, line).strip()):
            lines.append(Line(text, source))
    return lines


def normalise_ttgir(listing: str) -> list[Line]:
    texts = (_apply(_TTGIR_RULES, line).rstrip() for line in listing.splitlines())
    return [Line(text) for text in texts if text]


def instruction_counts(lines: Iterable[Line]) -> dict[str, int]:
    """How often each SASS opcode, such as "LDG.E.128", stands in the code."""
    words = (line.text.split() for line in lines if line.text != LABEL)
    return dict(sorted(Counter(w[1] if w[0].startswith("@") else w[0] for w in words).items()))


def _apply(rules: list[tuple[re.Pattern[str], str]], text: str) -> str:
    for pattern, replacement in rules:
        text = pattern.sub(replacement, text)
    return text
