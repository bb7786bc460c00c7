"""The compile caches that outlive a run."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from kernelwatch.errors import UserError

_UNUSED_FOR_SECONDS = 7 * 24 * 3600
_TRITON_KEPT_DAYS = 30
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
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(
            f"Cannot create the cache folder {folder}: {error.strerror}.",
            "Set KERNELWATCH_CACHE_DIR to a folder that you can write to.",
        ) from None
    return folder


def drop_old_files(folder: Path, days: int) -> None:
    """By the day they were made, so what is still in use is made once more. It looks once a day."""
    stamp, now, day = folder / "swept", time.time(), 24 * 3600
    with suppress(OSError):  # another run is doing the same
        if stamp.exists() and now - stamp.stat().st_mtime < day:
            return
        stamp.touch()
        for file in folder.iterdir():
            if now - file.stat().st_mtime > days * day:
                shutil.rmtree(file) if file.is_dir() else file.unlink()


def compiler_environment(content_id: str) -> dict[str, str]:
    """Triton's cache is keyed by source, so it is shared. Other libraries' may not be."""
    own, inductor = revision_cache(content_id), cache_folder("inductor", content_id)
    inductor.touch()
    triton = os.environ.get("TRITON_CACHE_DIR") or cache_folder("triton")
    return {
        **{name: str(own / folder) for name, folder in _JIT_CACHES.items()},
        "TORCHINDUCTOR_CACHE_DIR": str(inductor),
        "TRITON_CACHE_DIR": str(Path(triton).resolve()),
    }


def revision_cache(content_id: str) -> Path:
    """The folder that `{cache}` stands for."""
    folder = cache_folder("revisions", content_id)
    folder.touch()
    return folder


def drop_stale_caches() -> None:
    # Each run in CI saves the cache that it restored, which would otherwise grow for ever.
    drop_old_files(cache_folder("triton"), _TRITON_KEPT_DAYS)
    for folder in (*cache_folder("inductor").iterdir(), *cache_folder("revisions").iterdir()):
        with suppress(FileNotFoundError):  # another run is doing the same
            if time.time() - folder.stat().st_mtime > _UNUSED_FOR_SECONDS:
                shutil.rmtree(folder, ignore_errors=True)
