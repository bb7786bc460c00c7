"""`kernelwatch doctor`."""

import typer

from kernelwatch.cli import options


def doctor(config: options.ConfigPath = None) -> None:
    """Check that this machine and this repository are fit to measure.

    Exits 2 if something would stop a run; warnings alone exit 0.

    \b
    Example:
      kernelwatch doctor
    """
    from kernelwatch.commands.doctor import run_checks

    seen = set()
    for finding in run_checks(config):
        if finding in seen:
            continue
        seen.add(finding)
        print(f"{finding.level:8}{finding.message}", flush=True)
        if finding.remedy:
            print(f"{'':8}{finding.remedy}", flush=True)
    raise typer.Exit(2 if any(finding.level == "error" for finding in seen) else 0)
