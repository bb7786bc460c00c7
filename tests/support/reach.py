"""A side of a comparison from text. A line that ends in `# ran` stands for one in a trace."""

import textwrap

from kernelwatch.reach.project import Project
from kernelwatch.reach.reached import Reached, Seen, imported_by
from kernelwatch.tracing.trace import Lines, Trace


def side(folder, files, opened=("lib/table.json",), **seen):
    marked = {"# ran": Lines(), "# prepared": Lines(), "# compiled": Lines(), "# held": Lines()}
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text := textwrap.dedent(text))
        for number, line in enumerate(text.splitlines(), 1):
            for mark in filter(line.endswith, marked):
                marked[mark].add(name, number)
    called, prepared, compiled, held = marked.values()
    readers = {file: {("lib/ops.py", 1)} for file in opened}
    trace = Trace(
        called, prepared, compiled=compiled, held=held, opened=frozenset(opened), readers=readers
    )
    cases = [Seen([trace], **seen)]
    return Reached(Project(folder, files, [".", "src"], ["benchmarks"], imported_by(cases)), cases)
