"""Takes NVML's place in any process that has this folder on PYTHONPATH.

STAND_IN_GPUS lists the models, as in "H100,H100". "A100:1g.5gb:2g.10gb" is a GPU with two slices.
"""

import os

NVML_CLOCK_SM, NVML_CLOCK_MEM = 1, 2


class NVMLError(Exception):
    pass


def _cards():
    return [card.split(":") for card in os.environ["STAND_IN_GPUS"].split(",")]


def nvmlInit():
    if not os.environ.get("STAND_IN_GPUS"):
        raise NVMLError


def nvmlSystemGetDriverVersion():
    return "1.0"


def nvmlDeviceGetCount():
    return len(_cards())


def nvmlDeviceGetHandleByIndex(index):
    return index, None


def nvmlDeviceGetMigMode(handle):
    return [int(len(_cards()[handle[0]]) > 1)] * 2


def nvmlDeviceGetMaxMigDeviceCount(handle):
    return 7


def nvmlDeviceGetMigDeviceHandleByIndex(handle, place):
    if place + 1 >= len(_cards()[handle[0]]):
        raise NVMLError
    return handle[0], place


def nvmlDeviceGetUUID(handle):
    card, place = handle
    return f"GPU-stand-in-{card}" if place is None else f"MIG-stand-in-{card}-{place}"


def nvmlDeviceGetName(handle):
    model, *slices = _cards()[handle[0]]
    return model if handle[1] is None else f"{model} MIG {slices[handle[1]]}"


def __getattr__(name):
    """No reading of a GPU's state is supported."""
    if not name.startswith("nvml"):
        raise AttributeError(name)

    def unsupported(*_):
        raise NVMLError

    return unsupported
