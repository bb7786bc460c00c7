"""One lock for each GPU, shared by all users of the machine, so that runs take turns."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from kernelwatch.errors import UserError
from kernelwatch.gpu.nvml import Gpu, visible_device

# Not the temporary folder of the moment: CI runners give each job its own.
_DEFAULT_FOLDER = "/tmp/kernelwatch-locks"


def gpu_identity(gpu: Gpu | None) -> str | None:
    """What names the GPU in use; None if there is none."""
    if gpu is not None:
        return gpu.uuid
    return visible_device() if Path("/dev/nvidiactl").exists() else None


def gpu_lock(identity: str) -> FileLock:
    folder = Path(os.environ.get("KERNELWATCH_LOCK_DIR") or _DEFAULT_FOLDER)
    with suppress(OSError):  # another user made it; acquiring says so if it is unusable
        folder.mkdir(parents=True)
        folder.chmod(0o777)
    return FileLock(folder / f"{identity.replace('/', '-')}.lock", mode=0o666)


@contextmanager
def holding_gpu(identity: str | None, say: Callable[[str], None]) -> Iterator[None]:
    if identity is None:
        yield
        return
    lock = gpu_lock(identity)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        say(f"Waiting for another kernelwatch run to finish with this GPU ({lock.lock_file})")
        lock.acquire()
    except OSError as error:
        raise UserError(
            f"Cannot take the GPU's lock, {lock.lock_file}: {error.strerror}.",
            "Set KERNELWATCH_LOCK_DIR to a folder that every user of this GPU can write to.",
        ) from None
    try:
        yield
    finally:
        lock.release()
