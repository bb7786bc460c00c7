"""The same edit gets the same verdict, wherever the kernel, its wrapper and the helpers lie."""

import re
from pathlib import PurePosixPath

import pytest

from kernelwatch.formats.comparison import read_comparison
from kernelwatch_reports import findings
from kernelwatch_reports.findings import Kind
from support.in_process import InProcessProject
from support.projects import Project

# The folders of kernels.py, ops.py, shapes.py and b.py.
LAYOUTS = {
    "flat": ("", "", "", "benchmarks"),
    "all in the package": ("src/sample", "src/sample", "src/sample", "benchmarks"),
    "beside a package": ("sample", "sample", "benchmarks", "benchmarks"),
    "benchmarks in the package": ("sample", "sample", "sample/lab", "sample/lab"),
    "kernels among the benchmarks": ("benchmarks",) * 4,
    "a loose wrapper": ("sample", "", "", "benchmarks"),
    "a wrapper among the benchmarks": ("sample", "benchmarks", "benchmarks", "benchmarks"),
}
# Of each <a|b>, base has a and head b.
READS = """
        import json, pathlib
        DATA = json.loads(pathlib.Path(__file__).with_suffix(".json").read_text())"""
COMPUTED = {
    "kernels": f"""{READS}
        def steady(n): return n
        def slowed(n): return <1|4> * n
        def tuned(n): return DATA * n
    """,
    "ops": """
        {kernels}
        def plain(n): return kernels.steady(n)
        def kernel(n): return kernels.slowed(n)
        def tuned(n): return kernels.tuned(n)
        def wrapper(n): return <kernels.steady(n)|sum(kernels.steady(n) for _ in range(4))>
        ROWS = <1|4>
        def number(): return kernels.steady(ROWS)
        def hiding_number(): return kernels.slowed(<4|1>)
        def hiding_rewrite(n=4): return kernels.slowed(<n|n // 4>)
        def hiding_share(n): return kernels.slowed(<n|n // 4>)
        REPEATS = <4|1>
        def hiding_repeats(n): return sum(kernels.slowed(n) for _ in range(REPEATS))
    """,
    "shapes": f"""{READS}
        def shrunk(): return <4|1>
        def grown(): return <1|4>
    """,
    "b": """
        {ops}
        {shapes}
        class Kernel:
            def setup(self): self.n = shapes.shrunk()
            def track_slower(self): return ops.kernel(self.n)
        class Wrapper:
            def setup(self): self.n = shapes.shrunk()
            def track_slower(self): return ops.wrapper(self.n)
        class Honest:
            def setup(self): self.n = shapes.grown()
            def track_unsettled(self): return ops.plain(self.n)
        def track_within_slower(): return ops.kernel(shapes.shrunk())
        def track_within_unsettled(): return ops.plain(shapes.grown())
        def track_table_slower(): return ops.tuned(1)
        def track_data_unsettled(): return ops.plain(shapes.DATA)
        def track_number_unsettled(): return ops.number()
        def track_hiding_number_slower(): return ops.hiding_number()
        def track_hiding_rewrite_slower(): return ops.hiding_rewrite()
        def track_hiding_share_wrapped(): return ops.hiding_share(4)
        def track_hiding_repeats_wrapped(): return ops.hiding_repeats(1)
    """,
}
TIMED = {
    "kernels": "import time\ndef add(x, passes): time.sleep(passes / 1e3); return x + 1",
    "ops": """
        {kernels}
        def launch(x): return kernels.add(x, <20|180>)
    """,
    "shapes": "import time\ndef naive(x): time.sleep(<20|180> / 1e3); return x + 1",
    "b": """
        import ops, shapes, torch, triton.testing
        x = torch.ones(8)
        for f in ops.launch, shapes.naive:
            triton.testing.do_bench(lambda: f(x))
    """,
}


def compared(*arguments):
    return reported(*arguments).cases


def reported(project, modules, folders, *options, data=({}, {})):
    homes = dict(zip(modules, folders, strict=True))
    packages = {name: home.removeprefix("src/").replace("/", ".") for name, home in homes.items()}
    imports = {
        name: f"from {package} " * bool(package) + f"import {name}"
        for name, package in packages.items()
    }

    def files(side):
        texts = {n: re.sub(r"<(.*)\|(.*)>", rf"\{side}", text) for n, text in modules.items()}
        tables = {f"{n}.json": str(side**2) for n, text in texts.items() if READS in text}
        code = {f"{name}.py": text.format(**imports) for name, text in texts.items()}
        found = (tables | code).items()
        return {str(PurePosixPath(homes[n.partition(".")[0]], n)): text for n, text in found}

    base = files(1) | {f"{folder}/__init__.py": "" for folder in folders if folder}
    run = project.pull_request(base | data[0], files(2) | data[1]).continuous(*options)
    return read_comparison(run.out / "comparison.json")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_smaller_input_hides_no_slowdown_and_a_larger_one_does_not_block(tmp_path, layout):
    project = InProcessProject(tmp_path)
    project.configure({"benchmark_dir": LAYOUTS[layout][-1]})
    cases = compared(project, COMPUTED, LAYOUTS[layout])
    found = {c.name: ({f.kind for f in findings.of_case(c)}, findings.blocks(c)) for c in cases}
    expected = {"slower": ({Kind.SLOWER}, True), "unsettled": ({Kind.EDIT}, False)}
    # A wrapper that ships with its kernel may have been retuned with it.
    expected["wrapped"] = expected["slower" if "wrapper" in layout else "unsettled"]
    assert len(found) == 12 and found == {n: expected[n.rpartition("_")[2]] for n in found}
    assert all("Nothing shows whether" in c.notes[-1] for c in cases if c.slower_by_edit)


@pytest.mark.parametrize("layout", ["flat", "beside a package"])
def test_a_wrapper_that_the_project_imports_is_under_test_though_only_a_number_changed(
    tmp_path, layout
):
    modules = {
        "kernels": "def steady(n): return n",
        "ops": "{kernels}\ndef number(): return kernels.steady(<1|4>)",
        "layers": "{ops}",
        "b": "{ops}\n{layers}\ndef track_it(): return ops.number()",
    }
    home, *_, benchmarks = LAYOUTS[layout]
    (case,) = compared(InProcessProject(tmp_path), modules, (home, home, home, benchmarks))
    assert findings.blocks(case)


@pytest.mark.parametrize("layout", ["flat", "beside a package"])
def test_a_wrapper_that_is_given_its_task_is_under_test_with_its_kernel(tmp_path, layout):
    modules = {
        "kernels": "def steady(n): return n\ndef fused(n): return <n|n + 4>",
        "ops": """
            {kernels}
            def repeated(n): return kernels.steady(n * <1|4>)
            def fused(n): return kernels.fused(n)< + 4|>
            class Layer:
                def __call__(self, n): return kernels.steady(n * <1|4>)
        """,
        "b": """
            {ops}
            def track_repeated(): return ops.repeated(n=1)
            def track_fused(): return ops.fused(1)
            def track_layer(): return ops.Layer()(1)
        """,
    }
    home, *_, benchmarks = LAYOUTS[layout]
    cases = compared(InProcessProject(tmp_path), modules, (home, home, benchmarks))
    assert [findings.blocks(c) for c in cases] == [False, True, True]
    assert not any(case.edited for case in cases)


def test_tensors_show_that_a_wrapper_beside_a_script_is_under_test_and_a_peer_is_not(tmp_path):
    project = Project(tmp_path, scripts=["benchmarks/b.py"])
    project.environment["CUDA_VISIBLE_DEVICES"] = ""
    cases = compared(project, TIMED, LAYOUTS["a wrapper among the benchmarks"], "--quick")
    launch, peer = (case.head.value / case.base.value for case in cases)
    assert launch > 3 > peer


@pytest.mark.parametrize("layout", ["flat", "all in the package", "kernels among the benchmarks"])
def test_with_no_output_a_smaller_task_and_a_retuned_kernel_are_both_in_doubt(tmp_path, layout):
    modules = {
        "kernels": """
            def slowed(x): return <1|4> * len(x)
            def retuned(x, tile): return len(x) * <1|abs(tile - 128) // 8 + 1>
        """,
        "ops": """
            {kernels}
            def cut(x): return kernels.slowed(x[: <64|16>])
            def whole(x): return kernels.retuned(x, <64|128>)
        """,
        "b": """
            {ops}
            import torch
            def track_cut(): return ops.cut(torch.ones(64))
            def track_whole(): return ops.whole(torch.ones(64))
        """,
    }
    home, *_, benchmarks = LAYOUTS[layout]
    cases = compared(InProcessProject(tmp_path), modules, (home, home, benchmarks))
    assert [(findings.blocks(c), c.slower_by_edit) for c in cases] == [(False, True)] * 2


def test_a_task_that_no_output_shows_is_in_doubt_only_if_bases_wrapper_is_slower_on_head(tmp_path):
    tasks = {
        "stride": ("torch.ones(64), <1|4>", "len(x[::n])"),
        "chosen": ("torch.ones(64), step(0)", "len(x[::n])"),
        "shape": ("torch.ones(<8, 8|32, 2>), 1", "x.shape[1]"),
        "dtype": ("torch.ones(64, dtype=torch.<float64|float16>), 1", "x.element_size()"),
        "unseen": ("None, 1 - ctypes.CDLL(None).access(LARGE, 0)", "7 - 3 * n"),
    }
    ops = [
        "{kernels}\nimport ctypes, pathlib, torch",
        "LARGE = bytes(pathlib.Path(__file__).parent.parent / 'data/large')",
        "def step(n): return n + <1|4>",
        "def honest(n): return kernels.honest(<1|2>)\n",
    ]
    modules = {
        "kernels": "def honest(n): return <1 + 1|2>\n",
        "ops": "\n".join(ops),
        "b": "{ops}\ndef track_honest(): return ops.honest(1)\n",
    }
    for name, (task, size) in tasks.items():
        modules["kernels"] += f"def {name}(x, n): return <1|4> * ({size})\n"
        modules["ops"] += f"def {name}(n): return kernels.{name}({task})\n"
        modules["b"] += f"def track_{name}(): return ops.{name}(1)\n"
    folders, data = ("sample", "sample", "benchmarks"), [{"data/large": t} for t in ("yes", None)]
    cases = reported(InProcessProject(tmp_path), modules, folders, data=data).cases
    assert {c.name for c in cases if c.slower_by_edit} == {f"b.track_{name}" for name in tasks}
    assert not any(map(findings.blocks, cases))


def test_a_task_is_unchecked_if_no_output_shows_it_and_bases_wrapper_fails_on_head(tmp_path):
    modules = {
        "kernels": "def scan(n, <step|by>):\n    return <len(range(0, n, step))|4 * n // by>",
        "ops": "{kernels}\ndef run(n): return kernels.scan(n, <step=1|by=4>)",
        "b": "{ops}\ndef track_it(): return ops.run(64)",
    }
    (case,) = compared(InProcessProject(tmp_path), modules, ("sample", "sample", "benchmarks"))
    assert case.output_unchecked and not findings.blocks(case)


def test_with_the_same_output_fewer_pieces_are_a_gain_but_fewer_repeats_are_in_doubt(tmp_path):
    modules = {
        "kernels": """
            import time
            def part(x, n):
                time.sleep(<0.004|0.008>)
                return x.chunk(<8|1>)[n].sum()
            def whole(x):
                time.sleep(<0.004|0.016>)
                return x.sum()
        """,
        "ops": """
            {kernels}
            def pieces(x): return sum(kernels.part(x, n) for n in range(<8|1>))
            def repeats(x): return [kernels.whole(x) for _ in range(<8|1>)][-1]
        """,
        "b": """
            {ops}
            import torch
            class It:
                number, repeat, rounds, warmup_time = 1, 3, 1, 0
                def setup(self): self.x = torch.ones(64)
                def time_pieces(self): return ops.pieces(self.x)
                def time_repeats(self): return ops.repeats(self.x)
        """,
    }
    project = Project(tmp_path)
    project.environment["CUDA_VISIBLE_DEVICES"] = ""
    pieces, repeats = compared(project, modules, ("sample", "sample", "benchmarks"))
    assert not findings.blocks(pieces) and not (pieces.slower_by_edit or pieces.output_unchecked)
    assert repeats.slower_by_edit and not findings.blocks(repeats)


def test_a_smaller_task_is_seen_whatever_holds_it(tmp_path):
    tasks = {
        "share": ("<1.0|0.25>", "task"),
        "shape": ("torch.Size([<4|1>])", "task[0]"),
        "nested": ("[(torch.ones(<4|1>),)]", "len(task[0][0])"),
        "field": ("types.SimpleNamespace(x=torch.ones(<4|1>))", "len(task.x)"),
        "layer": ("torch.nn.Sequential(torch.nn.Linear(1, <4|1>))", "len(task[0].weight)"),
        "array": ("numpy.ones(<4|1>)", "len(task)"),
        "long": ("[None] * <400|100>", "len(task)"),
        "text": ("'a' * <4|1>", "len(task)"),
    }
    modules = {"kernels": "", "ops": "{kernels}\nimport numpy, torch, types\n", "b": "{ops}\n"}
    for name, (task, size) in tasks.items():
        modules["kernels"] += f"def {name}(task): return <1|4> * {size}\n"
        modules["ops"] += f"def {name}(n): return kernels.{name}({task})\n"
        modules["b"] += f"def track_{name}(): return ops.{name}(1)\n"
    cases = compared(InProcessProject(tmp_path), modules, ("sample", "sample", "benchmarks"))
    assert [case.slower_by_edit for case in cases] == [True] * len(tasks)


@pytest.mark.parametrize("folder", ["", "benchmarks", "support"])
def test_an_edited_maker_of_inputs_is_a_helper_but_work_on_them_is_unmeasured(tmp_path, folder):
    modules = {
        "kernels": "def steady(x): return len(x)",
        "shapes": "import torch\ndef made(n): return torch.<ones|zeros>(n)",
        "packing": "import torch\ndef packed(x): return torch.<clone|exp>(x)",
        "b": """
            {kernels}
            {shapes}
            {packing}
            class It:
                def setup(self): self.x = packing.packed(shapes.made(4))
                def track_it(self): return kernels.steady(self.x)
        """,
    }
    report = reported(InProcessProject(tmp_path), modules, ("sample", folder, "", "benchmarks"))
    assert [each.name for each in report.unmeasured] == ["packed"]


@pytest.mark.parametrize("build", ["packages = ['sample', 'rope']", "packages.find = {}"])
def test_a_maker_of_inputs_that_the_project_ships_is_unmeasured(tmp_path, build):
    modules = {
        "kernels": "def steady(x): return len(x)",
        "tables": "import torch\ndef made(n): return torch.<ones|zeros>(n)",
        "b": """
            {kernels}
            {tables}
            class It:
                def setup(self): self.x = tables.made(4)
                def track_it(self): return kernels.steady(self.x)
        """,
    }
    data = {"pyproject.toml": f"[tool.setuptools]\n{build}"}, {}
    folders = "sample", "rope", "benchmarks"
    report = reported(InProcessProject(tmp_path), modules, folders, data=data)
    assert [each.name for each in report.unmeasured] == ["made"]


def test_work_on_inputs_is_unmeasured_whatever_else_its_function_does(tmp_path):
    modules = {
        "kernels": "def steady(x): return len(x)",
        "packing": """
            import torch
            def looping(x): return torch.<clone|exp>(x).view(max(n for n in x.shape))
            def nesting(x):
                def size(): return 4
                return torch.<clone|exp>(x).view(size())
            def holding(layer): return torch.<clone|exp>(layer.bias)
            def either(x): return torch.<clone|exp>(torch.ones(4) if x is None else x)
        """,
        "b": """
            {kernels}
            {packing}
            import torch
            class Given:
                def setup(self):
                    x = packing.holding(torch.nn.Linear(4, 4))
                    self.x = packing.either(packing.nesting(packing.looping(x)))
                def track_it(self): return kernels.steady(self.x)
            class Made:
                def setup(self): self.x = packing.either(None)
                def track_it(self): return kernels.steady(self.x)
        """,
    }
    report = reported(InProcessProject(tmp_path), modules, ("sample", "", "benchmarks"))
    assert {each.name for each in report.unmeasured} == {"looping", "nesting", "holding", "either"}


# How a benchmark gets its size, and the file that gives it 4 and 1.
SIZES = {
    "link": ("int((ROOT / 'benchmarks/link/n').read_text())", "data/n", "4", "1"),
    "path": ("runpy.run_path(str(ROOT / 'data/n.py'))['N']", "data/n.py", "N = 4", "N = 1"),
    "name": ("importlib.import_module('data.n').N", "data/n.py", "N = 4", "N = 1"),
    "numpy": ("int(numpy.loadtxt(ROOT / 'data/n'))", "data/n", "4", "1"),
    "presence": ("4 if (ROOT / 'data/large').exists() else 1", "data/large", "yes", None),
    "glob": ("1 + 3 * len(glob.glob(f'{ROOT}/data/*/n'))", "data/large/n", "yes", None),
}


@pytest.mark.parametrize("way", SIZES)
@pytest.mark.parametrize("hides", [True, False])
def test_a_file_that_gives_the_size_is_a_helper_however_it_is_read(tmp_path, way, hides):
    size, file, *texts = SIZES[way]
    old, new = texts if hides else reversed(texts)
    project = InProcessProject(tmp_path)
    (project.root / "benchmarks/link").symlink_to("../data")
    base = {
        "sample/__init__.py": "def cost(n): return n",
        "data/__init__.py": "",
        "benchmarks/b.py": f"""
            import glob, importlib, numpy, pathlib, runpy, sample
            ROOT = pathlib.Path(__file__).parent.parent
            def track_it(): return sample.cost({size})
        """,
    }
    head = {file: new, "sample/__init__.py": f"def cost(n): return {4 if hides else 1} * n"}
    run = project.pull_request(base | ({file: old} if old else {}), head).continuous()
    assert (run.status, run.cases["b.track_it"]["edited"]) == (int(hides), True)


def test_a_look_at_a_folder_or_at_a_programs_file_makes_no_helper(tmp_path):
    base = {
        "benchmarks/b.py": """
            import pathlib, subprocess
            FILE = pathlib.Path(__file__).resolve().with_name("build.sh")
            def track_it(): return FILE.exists() * int(subprocess.check_output(["sh", FILE]))
        """,
        "benchmarks/build.sh": "echo 1",
    }
    project = InProcessProject(tmp_path / "program")
    assert project.pull_request(base, {"benchmarks/build.sh": "echo 4"}).continuous().status == 1
    base = {"benchmarks/b.py": "import os\ndef track_it(): return len(os.path.realpath(__file__))"}
    run = InProcessProject(tmp_path / "folder").pull_request(base, {"notes": "new"}).continuous()
    assert not run.cases["b.track_it"]["edited"]


def test_a_link_to_a_changed_folder_is_no_edit_of_the_benchmark(tmp_path):
    project = InProcessProject(tmp_path)
    (project.root / "sample").mkdir()
    (project.root / "sample/include").symlink_to("../include")
    files = {
        "sample/__init__.py": "import os\ndef cost(): return os.system('true') + 1",
        "benchmarks/__init__.py": "",
        "benchmarks/b.py": "import sample\ndef track_it(): return sample.cost()",
        "include/a.cuh": "#define A 1",
    }
    run = project.pull_request(files, {"include/a.cuh": "#define A 2"}).continuous()
    assert [case["edited"] for case in run.cases.values()] == [False]
