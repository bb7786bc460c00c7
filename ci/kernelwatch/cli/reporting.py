"""Commands that measure into `--out`."""

from __future__ import annotations

import argparse
from contextlib import suppress
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperCommand

from kernelwatch.errors import UserError
from kernelwatch.files import DEFAULT_OUT, remove_reports


class ReportingCommand(TyperCommand):
    """Removes the earlier report at once, so that not even a mistyped flag leaves it standing."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = list(args)
        try:
            rest = super().parse_args(ctx, args)
        except typer.Exit:  # --help
            raise
        except Exception:
            parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
            parser.add_argument("--out", type=Path, default=DEFAULT_OUT, nargs="?")
            with suppress(UserError):
                remove_reports(parser.parse_known_args(given)[0].out or DEFAULT_OUT)
            raise
        if not ctx.resilient_parsing:  # a shell is only asking how to complete the line
            remove_reports(Path(ctx.params["out"]))
        return rest
