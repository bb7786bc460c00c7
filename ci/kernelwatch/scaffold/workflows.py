"""A user's workflows, made from the very files that kernelwatch's own repository runs."""

from __future__ import annotations

import json
import re
from importlib import metadata, resources
from urllib.parse import urlsplit

from kernelwatch.config import Config
from kernelwatch.errors import UserError

_NAMES = ("measure", "comment", "label", "history")
_OWN_INSTALLS = re.compile(r"""(?<= install )(?:'\.\[kernels\]'|-c constraints\.txt \.)$""", re.M)


def workflow_files(config: Config, requirement: str) -> dict[str, str]:
    """By file name. The names are prefixed, so that they clash with none of the user's."""
    if "${{" in requirement or not re.fullmatch(r"[^-\s][^\n\r]*", requirement):
        raise UserError(
            f"{requirement!r} is not something that pip can install.",
            "Give --requirement a name and version, a URL, or the path of a wheel.",
        )
    templates = resources.files("kernelwatch.scaffold") / "templates"
    texts = {name: (templates / f"{name}.yml").read_text(encoding="utf-8") for name in _NAMES}
    return {
        f"kernelwatch-{n}.yml": _adapted(text, config, requirement) for n, text in texts.items()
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
    return urlsplit(requirement.rpartition(" ")[2]).scheme.endswith("file")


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
    text = text.replace("branches: [main]", f"branches: [{json.dumps(config.main_branch)}]")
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
