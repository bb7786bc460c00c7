"""Each revision runs the kernels that its own source gives, and compiles only those that are new.

Triton's key misses constants that a kernel reaches through a module, a class or a default. So
each revision has a Triton cache of its own. When that misses, the front end runs, and its output
is the key to a store that all revisions share, which spares the back end.
"""

import hashlib
import os
import shutil
import sys
import tempfile
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from kernelwatch.internals import triton_cache
from kernelwatch.worker.import_guard import copies_of_revision
from kernelwatch.worker.import_hooks import when_imported
from kernelwatch.worker.protocol import ImportRules

# What compiled code calls the folders that differ between revisions and runs.
_CHECKOUT, _BUILD, _INDUCTOR = "/@checkout/", "/@build/", "/@inductor/"


def keep_to_own_kernels(rules: ImportRules, *, real_paths: bool = False) -> None:
    """With `real_paths` a profiler can find the source of machine code, which is compiled anew."""
    store = _Store(rules, real_paths)
    when_imported(triton_cache.COMPILER_PACKAGE, store.manage)
    if not real_paths:
        when_imported(triton_cache.FRONT_END, lambda m: triton_cache.rename_files(m, store.marked))
    # FlashInfer loads this package's prebuilt kernels by name, whatever its own sources say.
    prebuilt = "flashinfer_jit_cache"
    if "flashinfer" in rules.project_names and not PathFinder.find_spec(
        prebuilt, rules.import_path
    ):
        sys.modules[prebuilt] = None  # type: ignore[assignment]


class _Store:
    def __init__(self, rules: ImportRules, real_paths: bool) -> None:
        self._own_cache = os.environ["TRITON_CACHE_DIR"]
        self._shared = Path(os.environ["_KERNELWATCH_TRITON_STORE"])
        # The front end asks for every call of one kernel function by another.
        self._resolved = cache(lambda path: Path(path).resolve())
        self._place = rules.root if real_paths else ""
        root = Path(rules.root).resolve()
        built = [p for p in rules.import_path if not Path(p).resolve().is_relative_to(root)]
        folders = {_CHECKOUT: rules.root, _INDUCTOR: os.environ["TORCHINDUCTOR_CACHE_DIR"]}
        self._folders = folders | ({_BUILD: built[0]} if built else {})

    def manage(self, package: Any) -> None:
        triton_cache.compile_through(package, self)
        triton_cache.edit_listings(package, self._unmarked)
        triton_cache.move_launchers(self._folder)

    def marked(self, file: str) -> str:
        path = self._resolved(file)
        copies = [(_CHECKOUT, folder) for folder in copies_of_revision]
        for mark, folder in [*self._folders.items(), *copies]:
            with suppress(ValueError):
                return f"{mark}{path.relative_to(self._resolved(folder))}"
        return file

    def _unmarked(self, listing: str) -> str:
        for mark, folder in self._folders.items():
            listing = listing.replace(f'"{mark}', f'"{folder}/')
        return listing

    def salt(self, file: str) -> str:
        """For Triton's key. It holds even if a benchmark moves the cache to a folder of its own."""
        name = self.marked(file)
        if name.startswith(_INDUCTOR) and self._folder() == self._shared:
            return ""  # Inductor's own processes compile these too, under the plain key
        return _digest([self._own_cache, name, self._place, triton_cache.SECONDS])

    def fetch(self, facts: list[Any], entry: Path) -> list[Path]:
        with suppress(OSError):
            return [_link(file, entry) for file in (self._folder() / _digest(facts)).iterdir()]
        return []

    def keep(self, facts: list[Any], files: list[Path]) -> None:
        with suppress(OSError):  # a full disk, or another worker was first
            self._folder().mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._folder()) as temporary:
                (whole := Path(temporary, "entry")).mkdir()
                for file in files:
                    _link(file, whole)
                whole.rename(self._folder() / _digest(facts))

    def _folder(self) -> Path:
        """A benchmark that moves the cache to an empty folder means to time a whole compile."""
        folder = triton_cache.cache_dir() or self._own_cache
        return self._shared if folder == self._own_cache else Path(folder)


def _link(file: Path, folder: Path) -> Path:
    """Triton replaces files and never rewrites one, so a second name costs no space."""
    temporary = folder / f"tmp.{os.urandom(8).hex()}"
    try:
        os.link(file, temporary)
    except OSError:
        shutil.copyfile(file, temporary)
    linked = temporary.replace(folder / file.name)
    temporary.unlink(missing_ok=True)  # it stays if both names were already of one file
    return linked


def _digest(facts: list[Any]) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()
