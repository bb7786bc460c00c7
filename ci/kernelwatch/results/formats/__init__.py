"""Other tools' result files, one module a format."""

from pathlib import Path

from kernelwatch.history.asv_reader import read_asv_file
from kernelwatch.history.records import Record


def read_records(path: Path) -> list[Record]:
    return [read_asv_file(path)]
