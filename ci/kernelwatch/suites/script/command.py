"""A Python command as people type it: a file, `-m MODULE` or pytest, after any variables."""

from __future__ import annotations

import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.config import Config
from kernelwatch.errors import UserError
from kernelwatch.suites.source import source_folders

ONE_PROCESS = "kernelwatch measures only what one process does, on one GPU."
_VARIABLE = re.compile(r"[A-Za-z_]\w*=.*", re.DOTALL)
_PYTHON = re.compile(r"(.*/)?python[0-9.]*")
_PREFIXES = (["env"], ["uv", "run"], ["poetry", "run"])
_STARTS_OTHERS = re.compile(
    r"(.*/)?(torchrun|torch\.distributed\.\w+|mpirun|mpiexec|srun|deepspeed|accelerate)(\..*)?"
)
_EXAMPLE = "as in --script 'bench/softmax.py --dtype bf16'"


@dataclass(frozen=True)
class Command:
    """Its paths start at the repository's root."""

    path: str  # the file that is run, or the first of pytest's files and folders
    arguments: tuple[str, ...] = ()
    variables: tuple[tuple[str, str], ...] = ()
    module: str | None = None
    tests: tuple[str, ...] = ()  # those of the arguments that tell pytest where to look

    @property
    def text(self) -> str:
        start = ["pytest"] if self.tests else ["-m", self.module] if self.module else [self.path]
        return shlex.join([*map("=".join, self.variables), *start, *self.arguments])


def parse_command(config: Config, folder: Path, text: str) -> Command:
    """`folder` is where its paths start."""
    try:
        words = shlex.split(text)
        variables = _take_variables(words)
        name, is_module = _take_program(words)
    except (IndexError, ValueError):
        raise UserError(
            f"{text!r} is not a Python command.", f"Check its quotes, {_EXAMPLE}."
        ) from None
    if _STARTS_OTHERS.fullmatch(name) and not name.endswith(".py"):
        raise UserError(
            f"{name} does its work in other processes, and {ONE_PROCESS}",
            "Name a script that runs with plain `python`, or measure the kernels with --tests.",
        )
    if any(variable == "CUDA_VISIBLE_DEVICES" for variable, _ in variables):
        raise UserError(
            "A script cannot choose its GPU, which kernelwatch must lock first.",
            "Put CUDA_VISIBLE_DEVICES before `kernelwatch` instead.",
        )
    if Path(name).name in ("pytest", "py.test"):
        return _of_pytest(config, folder, words, variables)
    if is_module:
        return Command(_file_of(config, name), tuple(words), variables, name)
    if not (path := _from_root(config, folder, name)) or not name.endswith(".py"):
        raise UserError(
            f"{name} is not a Python file of this repository.",
            f"Name a .py file below {config.repository.root}, `-m MODULE` or `pytest FILE`.",
        )
    return Command(path, tuple(words), variables)


def _take_variables(words: list[str]) -> tuple[tuple[str, str], ...]:
    variables = {}
    while True:
        if prefix := next((p for p in _PREFIXES if words[: len(p)] == p), None):
            del words[: len(prefix)]
        elif _VARIABLE.fullmatch(words[0]):
            name, _, variables[name] = words.pop(0).partition("=")
        else:
            return tuple(variables.items())


def _take_program(words: list[str]) -> tuple[str, bool]:
    """Also whether it is a module. The interpreter is kernelwatch's own, so its options go."""
    del words[: bool(_PYTHON.fullmatch(words[0]))]
    while (word := words.pop(0)).startswith("-") and word != "-c":
        if module := re.fullmatch(r"-[uBOsq]*m(.*)", word):
            return module[1] or words.pop(0), True
        del words[: word in ("-W", "-X")]
    return word, False


def _from_root(config: Config, folder: Path, name: str) -> str | None:
    path, root = Path(os.path.normpath(folder.resolve() / name)), config.repository.root
    return path.relative_to(root).as_posix() if path.is_relative_to(root) else None


def _file_of(config: Config, module: str) -> str:
    root = config.repository.root
    for folder in (root, *source_folders(config, root)):
        stem = folder.joinpath(*module.split("."))
        for file in filter(Path.is_file, (stem / "__main__.py", Path(f"{stem}.py"))):
            return os.path.relpath(file, root)
    raise UserError(
        f"{module} is not a module of this repository.",
        'Name it as `python -m` would in the root, or add its folder to "source_dirs".',
    )


def _of_pytest(
    config: Config, folder: Path, words: list[str], variables: tuple[tuple[str, str], ...]
) -> Command:
    arguments, tests = [], []
    for before, word in zip(["", *words], words, strict=False):
        name, colons, test = word.partition("::")
        path = _from_root(config, folder, name)
        is_value = before in ("-k", "-m", "-p", "--ignore", "--deselect", "--rootdir")
        if path and not is_value and (name.endswith(".py") or (folder / name).is_dir()):
            tests.append(word := path + colons + test)
        arguments.append(word)
    if not tests:
        raise UserError(
            "The pytest command names no file or folder of this repository.",
            "Name one, as in --script 'pytest benchmarks/test_softmax.py'.",
        )
    return Command(tests[0].partition("::")[0], tuple(arguments), variables, tests=tuple(tests))
