"""`init`: deciding which files to write, and writing only those that are not there."""

import importlib.util
import json
import shlex
from collections.abc import Iterator, Sequence
from importlib import resources
from pathlib import Path

from kernelwatch.config import Config, load_config
from kernelwatch.config.loading import (
    CONFIG_NAMES,
    config_from_data,
    default_config,
    nearest_config,
)
from kernelwatch.config.unhonoured import unhonoured_settings
from kernelwatch.errors import UserError, explaining_os_errors
from kernelwatch.git import Repository
from kernelwatch.scaffold.project import config_text, is_free
from kernelwatch.scaffold.workflows import is_local, own_requirement, workflow_files
from kernelwatch.suites.script.command import parse_command
from kernelwatch.suites.script.finding import Finder, what_to_run


def set_up(
    config_path: Path | None,
    workflows: bool,
    requirement: str | None,
    scripts: Sequence[str] = (),
    *,
    has_gpu: bool = True,
) -> Iterator[str]:
    """Yields the lines that say what was done, and what is left to do."""
    repository = Repository.containing(Path.cwd())
    files: dict[Path, str] = {}
    finder, tests = Finder(repository.root, repository.working_files()), list[str]()
    if config_path or nearest_config():
        config = load_config(config_path)
        if set(scripts) - set(config.settings.scripts):
            raise UserError(
                f"{config.path} exists, and init changes no file.",
                'List the scripts in it, as "kernelwatch": {"scripts": [...]}.',
            )
        files[config.path] = ""
    else:
        commands = [parse_command(default_config(), Path.cwd(), text).text for text in scripts]
        tests = [] if commands or (has_gpu and finder.commands()) else finder.tests()
        path, text = repository.root / CONFIG_NAMES[0], config_text(repository, commands, tests)
        config = config_from_data(path, json.loads(text))
        files |= {path: text, repository.root / ".asv" / ".gitignore": "*\n"}
    files |= _example(config)
    notes = [f"{notice.message} {notice.remedy}" for notice in unhonoured_settings(config)]
    if workflows:
        requirement = requirement or own_requirement()
        folder = repository.root / ".github" / "workflows"
        rendered = workflow_files(config, repository.root, requirement, has_gpu=has_gpu)
        texts = {folder / name: text for name, text in rendered.items()}
        if is_local(requirement) and not all(path.exists() for path in texts):
            notes.append(
                f"The workflows install {requirement!r}, which only this machine has. Set their "
                "KERNELWATCH to a URL that your runners can reach."
            )
        files |= texts
    for path, text in files.items():
        verb = "Wrote" if _create(path, text) else "Kept "
        is_inside = path.is_relative_to(repository.root)
        yield f"{verb} {path.relative_to(repository.root) if is_inside else path}"
    yield from (f"Warning: {note}" for note in notes)
    if tests:
        use = "No benchmark runs here, so the config measures" if has_gpu else "The config names"
        yield f"{use} the tests: {', '.join(tests)}."
    elif not (config.settings.scripts or config.settings.tests) and (offer := what_to_run(finder)):
        yield offer
    first = "" if repository.find_commit("HEAD") else "make a first commit, then "
    option = f" --config {shlex.quote(str(config_path))}" if config_path else ""
    yield f"Next: {first}run `kernelwatch {'continuous' if has_gpu else 'inspect'}{option}`."


def _example(config: Config) -> dict[Path, str]:
    folder = config.folder / config.asv.benchmark_dir
    settings = config.settings
    if settings.pytest or settings.scripts or settings.tests or not is_free(folder):
        return {}
    kind = "kernel" if importlib.util.find_spec("torch") else "plain"
    template = resources.files("kernelwatch.scaffold") / "templates" / f"{kind}_example.py.txt"
    return {folder / "__init__.py": "", folder / "example.py": template.read_text(encoding="utf-8")}


def _create(path: Path, text: str) -> bool:
    if path.exists() or path.is_symlink():
        return False
    remedy = "Mend that and run `kernelwatch init` again; it keeps what it has written."
    with explaining_os_errors(f"Cannot write {path}", remedy):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as stream:
            stream.write(text)
    return True
