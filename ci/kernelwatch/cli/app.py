"""The `kernelwatch` program and its list of commands."""

import os
import sys
from contextlib import suppress
from typing import Annotated

import typer

from kernelwatch.bytecode import cache_bytecode
from kernelwatch.caches import cache_folder
from kernelwatch.cli import history, inspecting, measuring, ranking, results, setting_up
from kernelwatch.cli.pipes import forgive_closed_pipes
from kernelwatch.cli.reporting import MeasuringCommand, ReportingCommand
from kernelwatch.errors import UserError
from kernelwatch.signals import interruptible

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(setting_up.init)
app.command(cls=MeasuringCommand)(measuring.continuous)
app.command(cls=MeasuringCommand)(inspecting.inspect)
app.command(cls=ReportingCommand)(results.compare)
app.command()(measuring.profile)
app.command(cls=MeasuringCommand)(measuring.calibrate)
app.command()(measuring.table)
app.command()(ranking.rank)
app.command()(measuring.coverage)
app.command()(setting_up.doctor)
app.command(cls=ReportingCommand)(results.merge)
app.command()(results.comment)
app.command("run")(history.record)
app.command()(history.find)
app.command()(history.confirm)
app.command()(history.alert)
app.command()(history.publish)
app.command("import")(results.import_results)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"kernelwatch {version('kernelwatch')}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Tell whether a change made a GPU kernel slower, faster or wrong.

    Exit status: 0 nothing got worse; 1 a case is slower, wrong or broken; 2 the job could not
    be done.
    """


def main() -> None:
    forgive_closed_pipes()
    with suppress(UserError):  # a command that needs the folder says what is wrong with it
        cache_bytecode(cache_folder("bytecode"))
    try:
        with interruptible():
            app(prog_name="kernelwatch")
    except UserError as error:
        print(f"kernelwatch: {error.cause}\n{error.remedy}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        remedy = "Check that the current folder exists, and the disk's space and permissions."
        print(f"kernelwatch: {error}.\n{remedy}", file=sys.stderr)
        # An ordinary exit would try again to flush what could not be written.
        os._exit(2)
    except Exception:
        import traceback

        # Python's own status for this is 1, which here would read as a regression.
        traceback.print_exc()
        print("kernelwatch: this is a fault in kernelwatch. Please report it.", file=sys.stderr)
        sys.exit(2)
