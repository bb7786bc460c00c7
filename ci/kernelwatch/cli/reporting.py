"""Commands that write a report into `--out`. Not even a mistyped flag leaves an earlier one."""

import argparse
from contextlib import suppress
from os.path import realpath
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperCommand

from kernelwatch.errors import UserError
from kernelwatch.files import DEFAULT_OUT, remove_reports


class ReportingCommand(TyperCommand):
    """Removes the earlier report after a mistake in the arguments, unless one of them holds it."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = list(args)
        try:
            return super().parse_args(ctx, args)
        except typer.Exit:  # --help
            raise
        except Exception:
            parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
            parser.add_argument("--out", type=Path, default=DEFAULT_OUT, nargs="?")
            known, others = parser.parse_known_args(given)
            out = known.out or DEFAULT_OUT
            if not self._is_input(Path(realpath(out / "comparison.json")), others):
                with suppress(UserError):
                    remove_reports(out)
            raise

    def _is_input(self, report: Path, arguments: list[str]) -> bool:
        return any(report.is_relative_to(realpath(argument)) for argument in arguments)


class MeasuringCommand(ReportingCommand):
    """It reads no report, so it removes the earlier one at once."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        rest = super().parse_args(ctx, args)
        if not ctx.resilient_parsing:  # a shell is only asking how to complete the line
            remove_reports(Path(ctx.params["out"]))
        return rest

    def _is_input(self, report: Path, arguments: list[str]) -> bool:
        return False
