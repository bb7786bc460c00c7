"""The versions of torch, kernel compilers and kernel libraries that a repository asks for."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import PurePosixPath

from packaging.specifiers import InvalidSpecifier, Specifier
from packaging.version import InvalidVersion

from kernelwatch_reports.comparison import Unmeasured

_COMPILERS = ("torch", "triton", "nvidia_cutlass_dsl", "tilelang", "helion", "cuda_tile")
_PACKAGES = (
    *(*_COMPILERS, "quack_kernels", "flash_attn", "flashinfer_python", "liger_kernel"),
    *("causal_conv1d", "xformers", "torchao"),
)
_NAMES = "|".join(_PACKAGES).replace("_", "[-_]")
_HOLDS_PINS = re.compile(
    r"(^|/)((requirements|constraints)[^/]*/.*\.(txt|in)|[^/]*(requirements|constraints)[^/]*"
    r"|[^/]*\.(toml|ya?ml|lock|sh)|setup\.(py|cfg)|tox\.ini|noxfile\.py|Pipfile|Makefile"
    r"|[^/]*([Dd]ocker|[Cc]ontainer)file[^/]*)$"
)
# A file that holds nothing but a version or a commit, as PyTorch's own build has.
_IS_A_PIN = re.compile(r"(?:py)?(torch|triton)(?:[-_][\w-]+)?\.txt")
_PIN = re.compile(
    rf"(?ix) (?<![a-z0-9]) (?:py)?(?P<package>{_NAMES})"
    r""" (?:[-_]versions?|-nightly|-[cg]pu)? (?:\[[^\]]*\])?
    ["']?\s* (?: \n version \s* | [:=] \s* \{ \s* "?version"? \s* )? (?:[:=]\s*["'])? \s*
    (?P<wanted> (?: (?:[<>=~!^:]+\s*)? ["']? v? \d[\w.+*-]* (?:\s*,\s*(?=[<>=~!]))? )+
    | @\s*\S+ | :\s*\[ [\s"']* \d [^\]]* )"""
)
# Such as lion-pytorch, but no variable in capitals, key or image whose name ends so.
_OTHER_PACKAGE = re.compile(rf"(?<=[a-z0-9])(?<!\bpytorch)[-_.](?:py)?(?:{_NAMES})\b(?!:)")
# A comment, or the project's own version, since it may be one of them.
_NO_PIN = re.compile(
    r"(?m)(^|\s)#.*|^\[(project|tool\.poetry)]\nname.*|^version.*\nsource = { (editable|virtual)"
)
# One that an index has: no commit, nightly build or image's tag.
_RELEASE = re.compile(r"([<>~!]=?)?v?(\d+(?:\.\d+)+(?:\.\*|rc\d+|\.post\d+)?|\d{1,2})(?:\+[\w.]+)?")
_FOR_READERS = re.compile(r"(docs?|examples?|tutorials?)/")
_LOWER_BOUND = re.compile(r">=?([\d.]+)")


Move = tuple[str, set[str], set[str]]  # a package, with base's pins and head's


def may_hold_pins(file: str) -> bool:
    return bool(_HOLDS_PINS.search(file) or _IS_A_PIN.fullmatch(PurePosixPath(file).name))


def moved_pins(file: str, base: str, head: str, deleted: Mapping[str, str]) -> Iterator[Move]:
    """Each package whose pins differ between the file's two texts.

    A new file may have taken its pins from one of those that were deleted.
    """
    if _FOR_READERS.match(file):
        return
    if (found := _IS_A_PIN.fullmatch(PurePosixPath(file).name)) and len(head.split()) == 1:
        if base.split() != head.split():
            yield found[1], set(base.split()), set(head.split())
    elif head and _HOLDS_PINS.search(file):
        earlier = base or "\n".join(text for f, text in deleted.items() if _HOLDS_PINS.search(f))
        before, after = _pins(earlier), _pins(head)
        for package in _PACKAGES:
            old, new = before[package], after[package]
            if old != new and (base or new - old):
                yield package, old, new


def unmeasured_pin(
    file: str, package: str, old: set[str], new: set[str], ran: tuple[Mapping[str, str], ...]
) -> Unmeasured | None:
    """`ran` holds the versions that base and head had installed."""
    base, head = (versions.get(package, "").partition("+")[0] for versions in ran)
    # Raising the oldest version that is supported changes nothing for the one that ran.
    bounds = [_LOWER_BOUND.fullmatch(pin) for pin in old ^ new]
    if head and all(bound and _numbers(bound[1]) <= _numbers(head) for bound in bounds):
        return None
    if (
        (base != head or (head and not old))
        and _allows(old - new, base)
        and _allows(new - old, head)
    ):
        return None
    was, now = (", ".join(sorted(pins)) or "any" for pins in (old - new, new - old))
    return Unmeasured(file=file, name=f"{package} {was} → {now}", kind="pin")


def requirements_for(
    moves: Sequence[Move], installed: tuple[Mapping[str, str], ...]
) -> dict[str, tuple[str, str]]:
    """For each package, what base and head must install for its moves to be measured, or ""."""
    found: dict[str, tuple[str, str]] = {}
    # Of several moves of one package, that of an exact pin says most.
    for package, old, new in sorted(moves, key=lambda move: any(p[:1].isdigit() for p in move[2])):
        head = package in _COMPILERS and _requirement(package, new, old)  # others may need a build
        if head and unmeasured_pin("", package, old, new, installed):
            has_its_own = package in installed[0] and _allows(old - new, installed[0][package])
            found[package] = "" if has_its_own else _requirement(package, old, new), head
    return found


def _requirement(package: str, pins: set[str], others: set[str]) -> str:
    """The newest version that only this side names, or else its range."""
    releases = {pin: release for pin in sorted(pins) if (release := _RELEASE.fullmatch(pin))}
    moved = [release for pin, release in releases.items() if pin not in others]
    if exact := [release[2] for release in moved if not release[1]]:
        return f"{package}=={max(exact, key=_numbers)}"
    if pins - others - releases.keys() or any(not release[1] for release in releases.values()):
        return ""
    # A file with more than two bounds has them for several platforms, and they may conflict.
    bounds = releases.values() if len(releases) <= 2 else moved
    return package + ",".join(release[1] + release[2] for release in bounds)


def _pins(text: str) -> dict[str, set[str]]:
    """By package."""
    found: dict[str, set[str]] = {package: set() for package in _PACKAGES}
    for pin in _PIN.finditer(_OTHER_PACKAGE.sub("", _NO_PIN.sub("", text))):
        parts = (re.sub(r"""[\s"'[]""", "", part).lstrip("=:") for part in pin["wanted"].split(","))
        found.setdefault(pin["package"].lower().replace("-", "_"), set()).update(parts)
    return found


def _allows(pins: set[str], version: str) -> bool:
    """A side must have run one of its exact pins, and within all its bounds."""
    exact = [_numbers(pin.partition("+")[0]) for pin in pins if pin[:1].isdigit()]
    for pin in pins if version else ():
        with suppress(InvalidSpecifier, InvalidVersion):
            if not Specifier(pin).contains(version, prereleases=True):
                return False
    return not exact or any(_numbers(version)[: len(pin)] == pin for pin in exact)


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d{1,9}", version)[:3]]
