"""A user's workflows, from the templates that kernelwatch's own are made of too."""

from __future__ import annotations

import json
import re
import shlex
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit

import jinja2

from kernelwatch.config import Config
from kernelwatch.config.loading import CONFIG_NAMES
from kernelwatch.errors import UserError
from kernelwatch.git import Repository
from kernelwatch.scaffold.project import has_triton_kernels

_SHARED = ("comment", "label", "schedule")
_OWN = {"Measure": ("measure", "history"), "Inspect": ("inspect",)}
_NOT_TEXT_IN_YAML = re.compile(r"\$\{\{|:\s|\s#|[\r\n]")


def workflow_files(
    config: Config, root: Path, requirement: str, *, has_gpu: bool = True
) -> dict[str, str]:
    """By file name. The names are prefixed, so that they clash with none of the user's."""
    if "${{" in requirement or not re.fullmatch(r"[^-\s][^\n\r]*", requirement):
        raise UserError(
            f"{requirement!r} is not something that pip can install.",
            "Give --requirement a name and version, a URL, or the path of a wheel.",
        )
    install = '"$KERNELWATCH"' + (" pytest-benchmark" if config.settings.pytest else "")
    inspects = (
        not has_gpu
        or config.settings.architectures
        or has_triton_kernels(Repository.containing(root))
    )
    # Installing the project brings what it imports. A build would need its compilers too.
    is_package = any((root / name).is_file() for name in ("pyproject.toml", "setup.py"))
    return render_workflows(
        prefix="kernelwatch-",
        sources=["Measure"] * has_gpu + ["Inspect"] * bool(inspects),
        without_gpu=install + " ." * (is_package and config.settings.build != "pip"),
        config_option=_config_option(config.path, root),
        inspected="",
        title="kernelwatch ",
        requirement=json.dumps(requirement),
        with_kernels=install,
        without_kernels=install,
        branch=json.dumps(_pushed_branch(config)),
        has_submodules=(config.home.root / ".gitmodules").exists(),
    )


def render_workflows(prefix: str, sources: list[str], **values: object) -> dict[str, str]:
    # GitHub's own expressions use Jinja's usual braces.
    templates = jinja2.Environment(
        *("<%", "%>", "<<", ">>"),
        loader=jinja2.PackageLoader("kernelwatch.scaffold"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return {
        f"{prefix}{name}.yml": templates.get_template(f"{name}.yml.j2").render(
            values, prefix=prefix, sources=sources
        )
        for name in (*(name for source in sources for name in _OWN[source]), *_SHARED)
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
    remotes = "|".join(map(re.escape, ["origin", *config.home.git("remote").split()]))
    name = re.sub(rf"^(refs/heads|(refs/remotes/)?({remotes}))/", "", config.main_branch)
    return (config.home.default_branch() or "main") if name == "HEAD" else name
