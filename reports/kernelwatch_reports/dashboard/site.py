"""The site's files. A page opened from file:// may load scripts but not JSON, so data is script."""

import hashlib
import json
import re
from collections.abc import Iterator
from importlib import resources

import jinja2
import msgspec

from kernelwatch_reports.dashboard.data import pieces
from kernelwatch_reports.history import History
from kernelwatch_reports.render.formatting import one_line

PAGE = "index.html"
FOLDER = "kernelwatch-site"  # holds every other file

_OF_REPORTS = "render/templates"
_SHARED_SCRIPTS = ("dom", "format", "model", "parts")
_BENCHMARK_SCRIPTS = ("metrics", "plot", "chart", "heatmap", "benchmark")
_SCRIPTS = (*_SHARED_SCRIPTS, "overview", "cases", *_BENCHMARK_SCRIPTS, "compare", "app")


def render_site(history: History) -> Iterator[tuple[str, bytes]]:
    """Each file's path and content. The page comes last, when all that it needs is there."""
    digest = hashlib.sha256()
    for name, content in _own_files(history):
        digest.update(content)
        yield f"{FOLDER}/{name}", content
    library = resources.files("plotly") / "package_data" / "plotly.min.js"
    yield f"{FOLDER}/plotly.js", library.read_bytes()
    template = jinja2.Template(_asset("index.html.j2"), autoescape=True)
    # The version in each address keeps a browser from mixing cached pieces with new ones.
    page = template.render(
        project=one_line(history.project), folder=FOLDER, version=digest.hexdigest()[:12]
    )
    yield PAGE, page.encode()


def _own_files(history: History) -> Iterator[tuple[str, bytes]]:
    # The theme's switch and its colours are those of report.html.
    scripts = [_asset("theme.js", _OF_REPORTS), *(_asset(f"{name}.js") for name in _SCRIPTS)]
    palette = re.findall(r"(?m)^:root[^{]*\{[^}]*\}", _asset("report.css", _OF_REPORTS))
    yield "app.js", "\n".join(['"use strict";', *scripts]).encode()
    yield "style.css", "\n".join([*palette, _asset("page.css"), _asset("views.css")]).encode()
    for name, content in pieces(history):
        # A string given to JSON.parse loads faster than the same data as code, and stays data.
        text = json.dumps(msgspec.json.encode(content).decode())
        yield f"{name}.js", f'receive("{name}", {text});\n'.encode()


def _asset(name: str, folder: str = "dashboard/assets") -> str:
    return (resources.files("kernelwatch_reports") / folder / name).read_text("utf-8")
