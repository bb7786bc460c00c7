import gc
import os

import pytest
from hypothesis import settings

from kernelwatch.devices.torch_probe import has_gpu_driver

# Without a GPU tests run side by side, where an idle pool of threads spins on another's core.
for _library in () if has_gpu_driver() else ("OMP", "OPENBLAS", "MKL"):
    os.environ.setdefault(f"{_library}_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What torch and transformers make on import stays, so no collector need walk through it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_finish():
    # The tests start pytest sessions of their own, which this would tell not to benchmark.
    os.environ.pop("PYTEST_XDIST_WORKER", None)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        torch = pytest.importorskip("torch")
        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA GPU")
