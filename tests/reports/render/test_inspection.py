"""The compiled kernels' part of each format."""

import io

import cmarkgfm
import pytest
from rich.console import Console

from kernelwatch_reports import findings
from kernelwatch_reports.comparison import (
    Astray,
    Comparison,
    Failure,
    InspectedKernel,
    Inspection,
    LaunchedKernel,
    Revision,
)
from kernelwatch_reports.render import summary
from kernelwatch_reports.render.html import render_html
from kernelwatch_reports.render.markdown import render_markdown
from kernelwatch_reports.render.terminal import print_comparison


def inspected(*kernels, **facts):
    found = Inspection(architectures=["sm_90"], kernels=list(kernels), **facts)
    return Comparison(schema=1, base=Revision(), head=Revision(), cases=[], inspection=found)


def kernel(verdict, architecture="sm_90", name="k", **facts):
    return InspectedKernel(
        file="a.py", name=name, architecture=architecture, verdict=verdict, **facts
    )


@pytest.mark.parametrize(
    ("other", "tone", "said"),
    [
        (kernel("same", "gfx942"), "good", "1 kernel has the same code"),
        (kernel("changed", "gfx942"), "good", "1 kernel has other code"),
        (kernel("changed", "gfx942", uncompiled=3), "doubt", "1 kernel was compared only in part"),
        (kernel("removed", "gfx942"), "doubt", "1 kernel is launched no more"),
        (kernel("changed", "gfx942", harms=["spills"]), "doubt", "1 kernel's code looks worse"),
        (kernel("broken", "gfx942"), "bad", "1 kernel does not compile or fit"),
    ],
)
def test_a_kernel_counts_once_on_its_worst_architecture(other, tone, said):
    comparison = inspected(kernel("same"), other)
    assert summary.tone(comparison) == tone
    assert summary.headline(comparison).endswith(f"locked: {said}.")


def test_an_advisory_project_is_told_but_not_blocked():
    comparison = inspected(kernel("broken"), advisory=True)
    assert (findings.exit_status(comparison), summary.tone(comparison)) == (0, "doubt")


def test_a_forks_text_stays_text_and_a_long_list_fits_a_comment():
    text = "`<script>x</script> [a](http://b) @someone\n# title"
    build = LaunchedKernel(name=text, config=text, code_hash=text, code_diffs={text: text})
    kernels = [
        kernel("changed", text, f"{text}{n}", harms=[text], case=text, base=build, head=build)
        for n in range(600)
    ]
    comparison = inspected(
        kernel("broken", failure=Failure(message=text, details=text)),
        *kernels,
        astray=[Astray(reason=text, side=text, cases=[text], architectures=[text], details=text)],
        base_versions={text: text},
        head_versions={text: "2"},
    )
    comment = render_markdown(comparison)
    shown = cmarkgfm.github_flavored_markdown_to_html(comment)
    assert len(comment.encode()) < 65_536 and "Went astray" in shown
    assert not any(sign in shown for sign in ("<script>", "<a ", "<h1>"))
    assert "<script>x" not in render_html(comparison)
    console = Console(record=True, file=io.StringIO())
    print_comparison(comparison, console)
    assert "more are listed in report.html" in console.export_text()
