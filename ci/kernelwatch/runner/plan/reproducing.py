"""The command that measures one case of a comparison again."""

from __future__ import annotations

import re
import shlex
from pathlib import Path

from kernelwatch.runner.cases import CasePlan
from kernelwatch.runner.context import Run
from kernelwatch.runner.plan.suites import paths_of_tests
from kernelwatch.suites.script.command import parse_command
from kernelwatch_reports.comparison import Revision


def command_for(plan: CasePlan, run: Run, base: Revision, head: Revision) -> str:
    config, options, root = run.config, run.options, run.config.repository.root
    commits = [revision.commit[:12] for revision in (base, head) if revision.commit]
    pattern = re.sub(r"[][.^$*+?{}()|\\]", r"\\\g<0>", plan.label)
    # A dot stands for each quote, which the shell would otherwise need five characters for.
    pattern = pattern.replace("'", ".")
    words = ["kernelwatch", "continuous", *commits, "-b", f"^{pattern}$"]
    if options.factor:
        words += ["--factor", str(options.factor)]
    if pythons := options.named_pythons:
        words += ["--base-python", pythons[0], "--head-python", pythons[1]]
    for flag, wanted in (("--base-with", options.base_with), ("--head-with", options.head_with)):
        words += [word for requirement in wanted for word in (flag, requirement)]
    for flag, variables in zip(("--base-env", "--head-env"), options.environments, strict=True):
        words += [word for pair in variables.items() for word in (flag, "=".join(pair))]
    if options.exact:
        words.append("--exact")
    for path in options.pytest:
        named = Path(path).resolve()
        words += ["--pytest", str(named.relative_to(root)) if named.is_relative_to(root) else path]
    for path in paths_of_tests(config, Path.cwd(), options.tests):
        words += ["--tests", path]
    for command in options.scripts:
        script = parse_command(config, Path.cwd(), command).text
        if plan.benchmark is None or plan.benchmark.entry.name == script:
            words += ["--script", script]
    if config.path != root / "asv.conf.json" and config.path.is_relative_to(root):
        words += ["--config", str(config.path.relative_to(root))]
    return shlex.join(words)
