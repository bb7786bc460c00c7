"""The command line of `python -m lowbit.tune`."""

import os
import re
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any, NoReturn

import torch
import typer
from rich.console import Console

from lowbit.common.checks import MAX_GROUPS, MAX_SIZE
from lowbit.common.device import Gpu, gpu_of
from lowbit.gemm.problem import OPS, SPECS, Problem
from lowbit.gemm.table import read_table, table_path

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

_SHAPES_HELP = (
    "Shapes to tune, such as rowwise:4096x5120:16,128 or grouped_bf16:16x2048x5120:2048. "
    "By default, every entry of the table."
)
_EXAMPLES = (
    "rowwise:4096x5120:16,128 (N x K, then each M) or grouped_fp8:16x2048x5120:2048 (G first)"
)
_KERNELWATCHS_TIMER = "kernelwatch.timing.timers:graph_sampler"
_SIZE = "[0-9]{1,12}"


@app.command()
def tune(
    shapes: Annotated[
        list[str] | None, typer.Argument(metavar="[OP:[Gx]NxK:M,M...]...", help=_SHAPES_HELP)
    ] = None,
    table: Annotated[
        Path | None, typer.Option(help="The table to update. By default, this GPU's in lowbit.")
    ] = None,
    tiles: Annotated[
        int, typer.Option(min=1, help="How many tile sizes to try a shape, most promising first.")
    ] = 8,
    margin: Annotated[
        float, typer.Option(min=0, max=1, help="The speedup that unseats an entry; 0.02 is 2%.")
    ] = 0.02,
    jobs: Annotated[
        int | None, typer.Option(min=1, help="Compiler processes. By default, one a core.")
    ] = None,
    journal: Annotated[
        Path | None, typer.Option(help="Keep every trial in this file, and resume from it.")
    ] = None,
    timer: Annotated[
        str | None,
        typer.Option(
            metavar="MODULE:FUNCTION",
            help="What times the configs. By default kernelwatch's timer, or without it Triton's.",
        ),
    ] = None,
) -> None:
    """Search for the fastest GEMM configs on this GPU, and write them to its table.

    An interrupted search resumes when the command is run again.
    """
    try:
        problems = [problem for text in shapes or [] for problem in _parse_shapes(text)]
        device, gpu = _current_gpu()
        # These load Triton, which --help and a mistyped shape should not wait for.
        from lowbit.tune.journal import Journal, start_on
        from lowbit.tune.session import Session

        sampler = _find_timer(timer)
        path = table or table_path(gpu.name)
        entries = read_table(path, gpu)
        problems = list(dict.fromkeys(problems or entries))
        if not problems:
            raise ValueError(f"{path} has no entries to retune. Name the shapes; see --help.")
        record = Journal(journal or path.with_suffix(".journal"), start_on(gpu))
        console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        processes = jobs or len(os.sched_getaffinity(0))
        settings = tiles, margin, processes, console, sampler
        Session(gpu, device, entries, path, record, *settings).tune(problems)
        if journal is None:
            record.path.unlink()
    except ValueError as error:
        _stop(f"error: {error}", 2)
    except OSError as error:
        _stop(f"error: {error}. --table and --journal must name files that you can write.", 2)
    except KeyboardInterrupt:
        _stop("Interrupted. Finished shapes are saved; run the command again to resume.", 130)


def _parse_shapes(text: str) -> list[Problem]:
    found = re.fullmatch(rf"(\w+):({_SIZE}(?:x{_SIZE})*):({_SIZE}(?:,{_SIZE})*)", text)
    if not found:
        raise ValueError(f"cannot read the shape {text!r}. Write it as {_EXAMPLES}.")
    op = next((op for op in OPS if op == found[1]), None)
    if op is None:
        raise ValueError(f"{found[1]!r} is not a kernel. Use one of {', '.join(OPS)}.")
    sizes = ([] if SPECS[op].grouped else [1]) + [int(size) for size in found[2].split("x")]
    if len(sizes) != 3:
        raise ValueError(f"{text!r} has the wrong number of sizes. Write it as {_EXAMPLES}.")
    g, n, k = sizes
    ms = [int(m) for m in found[3].split(",")]
    if not all(0 < size <= MAX_SIZE for size in (n, k, *ms)) or not 0 < g <= MAX_GROUPS:
        raise ValueError(f"in {text!r}, sizes must be from 1 to 2**30, and G at most {MAX_GROUPS}.")
    if n % 16 or k % 16:
        raise ValueError(f"in {text!r}, N and K must be multiples of 16.")
    return [Problem(op, g, n, k, m) for m in ms]


def _find_timer(name: str | None) -> Any:
    usual = _KERNELWATCHS_TIMER if find_spec("kernelwatch") else "lowbit.tune.bench:tritons_timer"
    try:
        return resolve_name(name or usual)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"cannot import the timer: {error}. Give MODULE:FUNCTION.") from None


def _current_gpu() -> tuple[torch.device, Gpu]:
    if not torch.cuda.is_available():
        raise ValueError("tuning times kernels, and torch sees no CUDA GPU. Run it on one.")
    device = torch.device("cuda", torch.cuda.current_device())
    return device, gpu_of(device)


def _stop(message: str, status: int) -> NoReturn:
    typer.echo(message, err=True)
    raise typer.Exit(status)
