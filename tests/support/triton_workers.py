"""Workers that run Triton's real compiler, launch path and autotuner, with no GPU behind them."""

import itertools
import multiprocessing
import os
import runpy
import textwrap
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace

import triton
from triton.backends.compiler import GPUTarget

from kernelwatch.caches import compiler_environment
from kernelwatch.worker.import_guard import apply_import_rules
from kernelwatch.worker.own_kernels import keep_to_own_kernels
from kernelwatch.worker.protocol import ImportRules

_SERVER = multiprocessing.get_context("forkserver")
MAIN = """
import torch, triton, triton.language as tl
X = torch.zeros(16)
"""


class Workers:
    """Each call checks `files` out anew, and gives the `result` of their main.py in a new worker.

    That file also finds `seen`, whose lists grow with each launch and each end of the compiler.
    """

    def __init__(self, folder, monkeypatch):
        self.folder, self._numbers = folder, itertools.count()
        monkeypatch.setenv("KERNELWATCH_CACHE_DIR", str(folder / "cache"))
        monkeypatch.delenv("TRITON_CACHE_DIR", raising=False)
        monkeypatch.delenv("TRITON_INTERPRET", raising=False)

    def __call__(self, files, chosen=None, **options):
        self.root = self.folder / f"checkout-{next(self._numbers)}"
        self.root.mkdir()
        for name, text in files.items():
            (self.root / name).write_text(MAIN + textwrap.dedent(text))
        variables = compiler_environment(f"{hash(str(files)):x}", "python", chosen or {})
        _SERVER.set_forkserver_preload(["torch", "triton", "kernelwatch.worker.tuning"])
        with ProcessPoolExecutor(1, _SERVER) as pool:
            return pool.submit(_work, str(self.root), {**os.environ, **variables}, options).result()


def _work(root, variables, options):
    # Hashing Triton's library would take each worker half a second.
    triton.runtime.cache.triton_key = triton.compiler.compiler.triton_key = lambda: "triton"
    os.environ.clear()
    os.environ.update(variables)
    rules = ImportRules([root], "", "/nowhere", options.pop("project_names", []), root)
    apply_import_rules(rules)
    keep_to_own_kernels(rules, **options)
    seen = SimpleNamespace(launches=[], front_ends=[], back_ends=[])
    triton.runtime.driver.set_active(_driver(seen))
    _count_calls(triton.compiler.ASTSource, "make_ir", seen.front_ends)
    _count_calls(triton.backends.backends["nvidia"].compiler, "make_cubin", seen.back_ends)
    return runpy.run_path(f"{root}/main.py", {"seen": seen}, "main")["result"]


def _count_calls(owner, name, calls):
    real = vars(owner)[name]

    def counted(self, *args):
        calls.append(name)
        return real.__get__(self)(*args)

    setattr(owner, name, counted)


def _driver(seen):
    def load_binary(*_):
        return (1, 1, 32, 0, 1024)[: 4 if triton.__version__ < "3.4" else 5]

    return SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_benchmarker=lambda: None,
        launcher_cls=lambda src, metadata: lambda *_: seen.launches.append(metadata.name),
        utils=SimpleNamespace(
            load_binary=load_binary,
            unload_module=lambda module: None,
            get_device_properties=lambda _: {"max_shared_mem": 1 << 17},
        ),
    )
