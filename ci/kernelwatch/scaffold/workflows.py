"""A user's workflows, made from the very files that kernelwatch's own repository runs."""

from __future__ import annotations

import json
import re
import shlex
from importlib import metadata, resources
from pathlib import Path
from urllib.parse import urlsplit

from kernelwatch.config import Config
from kernelwatch.config.loading import CONFIG_NAMES
from kernelwatch.errors import UserError
from kernelwatch.scaffold.project import main_branch

_NAMES = ("measure", "comment", "label", "history")
_OWN_INSTALLS = re.compile(r"""(?<= install )(?:'\.\[kernels\]'|-c constraints\.txt \.)$""", re.M)
_READS_THE_CONFIG = re.compile(r"(?<=run: kernelwatch )(?!merge)\w+")
_NOT_TEXT_IN_YAML = re.compile(r"\$\{\{|:\s|\s#|[\r\n]")


def workflow_files(config: Config, root: Path, requirement: str) -> dict[str, str]:
    """By file name. The names are prefixed, so that they clash with none of the user's."""
    if "${{" in requirement or not re.fullmatch(r"[^-\s][^\n\r]*", requirement):
        raise UserError(
            f"{requirement!r} is not something that pip can install.",
            "Give --requirement a name and version, a URL, or the path of a wheel.",
        )
    templates = resources.files("kernelwatch.scaffold") / "templates"
    texts = {name: (templates / f"{name}.yml").read_text(encoding="utf-8") for name in _NAMES}
    option = _config_option(config.path, root)
    return {
        f"kernelwatch-{name}.yml": _READS_THE_CONFIG.sub(
            lambda command: command[0] + option, _adapted(text, config, requirement)
        )
        for name, text in texts.items()
    }


def own_requirement() -> str:
    """How this kernelwatch was installed, so that CI gets the same one."""
    distribution = metadata.distribution("kernelwatch")
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    if not origin:
        return f"kernelwatch=={distribution.version}"
    url = origin["url"]
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    return f"kernelwatch @ {url}"


def is_local(requirement: str) -> bool:
    scheme = urlsplit(requirement.rpartition(" ")[2]).scheme
    return scheme.endswith("file") or requirement.startswith(("/", "~"))


def _config_option(path: Path, root: Path) -> str:
    """The jobs start in the root, where another config may lie, or several below it."""
    if path == (root / CONFIG_NAMES[0]).resolve():
        return ""
    name = path.relative_to(root).as_posix() if path.is_relative_to(root) else None
    if name is None or _NOT_TEXT_IN_YAML.search(name):
        raise UserError(
            f"The workflows cannot name the config {path}.",
            f"Keep it inside {root}, under a plain name, or give --no-workflows.",
        )
    return f" --config {shlex.quote(name)}"


def _pushed_branch(config: Config) -> str:
    """asv takes any ref, such as HEAD or origin/main. A push trigger takes a branch's own name."""
    remotes = "|".join(map(re.escape, ["origin", *config.repository.git("remote").split()]))
    name = re.sub(rf"^(refs/heads|(refs/remotes/)?({remotes}))/", "", config.main_branch)
    return main_branch(config.repository) if name == "HEAD" else name


def _adapted(text: str, config: Config, requirement: str) -> str:
    extras = " pytest-benchmark" if config.settings.pytest else ""
    text = _OWN_INSTALLS.sub(f'"$KERNELWATCH"{extras}', text)
    variable = f"        env:\n          KERNELWATCH: {json.dumps(requirement)}\n"
    text = text.replace("- name: Install\n", f"- name: Install\n{variable}")
    text = re.sub(
        r'(?m)^(?= +echo "\$RUNNER_TEMP/venv/bin")',
        "          # Install here whatever else your benchmarks import, if the runner lacks it.\n",
        text,
    )
    text = text.replace("branches: [main]", f"branches: [{json.dumps(_pushed_branch(config))}]")
    if (config.repository.root / ".gitmodules").exists():
        text = re.sub(r"(?m)^( +)fetch-depth: 0$", r"\g<0>\n\1submodules: recursive", text)
    text = re.sub(rf"\b({'|'.join(_NAMES)})\.yml", r"kernelwatch-\g<0>", text)
    text = re.sub(r"(?m)(^name: |workflow_run\.name == ')", r"\1kernelwatch ", text)
    text = re.sub(
        r"(?m)(?<=workflows: \[).*(?=\]$)",
        lambda names: ", ".join(f"kernelwatch {name}" for name in names[0].split(", ")),
        text,
    )
    return re.sub(r"(?m)(^  group: )", r"\1kernelwatch-", text)
