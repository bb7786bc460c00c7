"""What outlives a run: compiled code, builds and small memos, and the sweep that bounds them."""

import hashlib
import os
import shutil
import site
import time
from collections.abc import Iterable, Mapping
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Generic, TypeVar

import msgspec
from filelock import FileLock
from platformdirs import user_cache_path

from kernelwatch.errors import explaining_os_errors
from kernelwatch.files import write_atomically

T = TypeVar("T")
V = TypeVar("V")

_DAY = 24 * 3600
# Each run in CI saves the cache that it restored, which would otherwise grow for ever.
_KEPT_DAYS = {
    # From when they were made, so what is still in use is made once more.
    "bytecode/*": 30,
    "triton/*": 30,
    "memos/*/*": 30,
    "slurm/*": 30,  # what a killed run left to its jobs
    "tuning/*/*": 7,  # an autotuner that was once disturbed must not choose for ever
    # From their last use, which touches them.
    "builds/*/*": 30,
    "inductor/*": 7,
    "overlays/*": 7,
    "revisions/*": 7,
}
# The variable that moves each kernel library's cache of compiled code, and its folder here.
_JIT_CACHES = {
    "CUPY_CACHE_DIR": "cupy",
    "CUTE_DSL_CACHE_DIR": "cute-dsl",
    "DG_JIT_CACHE_DIR": "deep-gemm",
    "EP_JIT_CACHE_DIR": "deep-ep",
    "FLASH_ATTENTION_CUTE_DSL_CACHE_DIR": "flash-attention",
    "FLASHINFER_WORKSPACE_BASE": "flashinfer",
    "HELION_CACHE_DIR": "helion",
    "NUMBA_CACHE_DIR": "numba",
    "QUACK_CACHE_DIR": "quack",
    "TILELANG_CACHE_DIR": "tilelang",
    "TVM_FFI_CACHE_DIR": "tvm-ffi",
    "VLLM_CACHE_ROOT": "vllm",
    "WARP_CACHE_PATH": "warp",
}


def cache_folder(*parts: str) -> Path:
    root = Path(os.environ.get("KERNELWATCH_CACHE_DIR") or user_cache_path("kernelwatch"))
    folder = root.resolve().joinpath(*parts)
    remedy = "Set KERNELWATCH_CACHE_DIR to a folder that you can write to."
    with explaining_os_errors(f"Cannot create the cache folder {folder}", remedy):
        folder.mkdir(parents=True, exist_ok=True)
    return folder


class Memo(Generic[T]):
    """A small value that saves later runs some work, so a failure to read or keep it is no fault.

    The `key` is what the value depends on, as strings, numbers and lists of them.
    """

    def __init__(self, name: str, value_type: type[T], *key: object) -> None:
        digest = hashlib.sha256(ascii(key).encode()).hexdigest()
        self._path, self._type = cache_folder("memos", name) / f"{digest}.json", value_type

    def read(self) -> T | None:
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=self._type)
        except (OSError, ValueError):
            return None

    def write(self, value: T) -> None:
        with suppress(OSError, UnicodeError):
            write_atomically(self._path, msgspec.json.encode(value))

    def update(self: "Memo[dict[str, V]]", entries: dict[str, V]) -> None:
        """Adds to a mapping, which runs on other GPUs may be adding to as well."""
        with suppress(OSError), entry_lock(self._path).acquire(timeout=10):
            self.write((self.read() or {}) | entries)


def entry_lock(entry: Path) -> FileLock:
    """While it is held, the entry is not dropped."""
    return FileLock(entry.with_suffix(".lock"))


def compiler_environment(content_id: str, python: str, chosen: Mapping[str, str]) -> dict[str, str]:
    """Gives a revision caches of its own, even inside a folder that `chosen` names for one.

    The user's folder for Triton holds the store that `worker/own_kernels.py` shares.
    """
    own, inductor = revision_cache(content_id), cache_folder("inductor", content_id)
    inductor.touch()
    folders = {name: own / folder for name, folder in _JIT_CACHES.items()}
    folders["TORCHINDUCTOR_CACHE_DIR"] = inductor
    for name in filter(chosen.get, list(folders)):
        folder = Path(chosen[name])
        folders[name] = folder if folder.is_relative_to(own) else folder / content_id
    store = chosen.get("TRITON_CACHE_DIR") or os.environ.get("TRITON_CACHE_DIR")
    folders["_KERNELWATCH_TRITON_STORE"] = Path(store or cache_folder("triton")).resolve()
    folders["TRITON_CACHE_DIR"] = revision_cache(f"{content_id}-triton-{surroundings(python)}")
    return {name: str(folder) for name, folder in folders.items()}


def surroundings(python: str) -> str:
    """A kernel's constants may also come from variables and from installed packages."""
    theirs = Path(python).parent.parent.glob("lib/*/site-packages")
    packages = [*theirs, *map(Path, [*site.getsitepackages(), site.getusersitepackages()])]
    facts = sorted(os.environ.items()), list(map(_changed_at, packages))
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:12]


def revision_cache(content_id: str) -> Path:
    """The folder that `{cache}` stands for."""
    folder = cache_folder("revisions", content_id)
    folder.touch()
    return folder


def sweep() -> None:
    """Drops every entry that is past its age. It looks once a day."""
    root, now = cache_folder(), time.time()
    with suppress(OSError):  # a cache that cannot be written to can still be read
        if now - _changed_at(root / "swept") >= _DAY:
            (root / "swept").touch()
            for pattern, days in _KEPT_DAYS.items():
                _drop([e for e in root.glob(pattern) if now - _changed_at(e) > days * _DAY])


def keep_newest(folder: Path, count: int) -> None:
    """For entries too large to wait for the sweep."""
    _drop(sorted(filter(Path.is_dir, folder.iterdir()), key=_changed_at)[:-count])


def _changed_at(entry: Path) -> float:
    try:
        return entry.lstat().st_mtime
    except FileNotFoundError:
        return 0.0


def _drop(entries: Iterable[Path]) -> None:
    for entry in entries:
        has_lock = entry.with_suffix(".lock").exists()
        # Another run may be using it, or doing the same.
        with suppress(OSError), entry_lock(entry).acquire(0) if has_lock else nullcontext():
            if entry.is_dir():
                # Under another name first, so that a kill leaves no half of an entry in use.
                shutil.rmtree(entry.rename(f"{entry}.dropped"), ignore_errors=True)
            else:
                entry.unlink()
