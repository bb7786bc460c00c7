"""`--base-with` and `--head-with`: the interpreter that each side gets."""

import os
import sys
from dataclasses import replace
from pathlib import Path

from kernelwatch.git import Repository
from kernelwatch.reach.pins import may_hold_pins, moved_pins, requirements_for
from kernelwatch.revisions.interpreters import describe_python
from kernelwatch.revisions.upgrades import python_with
from kernelwatch.runner.options import RunOptions
from kernelwatch.runner.progress import Progress

PINS = "@pins"  # stands for the side's own pins of torch and compilers, where the change moves them


def with_packages(
    run: RunOptions, repository: Repository, base: str | None, head: str | None
) -> RunOptions:
    """Installs what the sides ask for. None stands for the working tree."""
    named = run.named_pythons or (sys.executable, sys.executable)
    given = run.base_with, run.head_with
    pins = _pins(repository, base, head, named) if base and PINS in [*given[0], *given[1]] else {}
    wanted = [
        [_from_anywhere(each) for each in own if each != PINS]
        + [pair[side] for pair in pins.values() if pair[side] and PINS in own]
        for side, own in enumerate(given)
    ]
    say = Progress(silent=run.silent).say
    old, new = (python_with(python, own, say) for python, own in zip(named, wanted, strict=True))
    pythons = (old, new) if run.named_pythons or (old, new) != named else None
    use_paths = run.use_paths and not pythons  # a package may change any case
    return replace(
        run,
        base_with=wanted[0],
        head_with=wanted[1],
        pythons=pythons,
        use_paths=use_paths,
    )


def _from_anywhere(requirement: str) -> str:
    is_path = os.sep in requirement or requirement.endswith((".whl", ".tar.gz"))
    return str(path.resolve()) if is_path and (path := Path(requirement)).exists() else requirement


def _pins(
    repository: Repository, base: str, head: str | None, pythons: tuple[str, str]
) -> dict[str, tuple[str, str]]:
    def text(commit: str | None, file: str) -> str:
        path = repository.root / file
        own = repository.read_file(commit, file) if commit else path.is_file() and path.read_bytes()
        return (own or b"").decode(errors="replace")

    changed = repository.git(
        "diff", "--name-only", "--no-renames", "-z", base, *filter(None, [head]), "--"
    )
    texts = {f: (text(base, f), text(head, f)) for f in changed.split("\0") if may_hold_pins(f)}
    deleted = {file: old for file, (old, new) in texts.items() if not new}
    moves = [move for file, sides in texts.items() for move in moved_pins(file, *sides, deleted)]
    return (
        requirements_for(moves, tuple(describe_python(p).versions for p in pythons))
        if moves
        else {}
    )
