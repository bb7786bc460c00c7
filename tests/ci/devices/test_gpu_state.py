import threading

import pynvml
import pytest

from kernelwatch.devices.device import Device
from kernelwatch.devices.finding import find_device


def unsupported(*_):
    raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)


@pytest.fixture
def fake_nvml(monkeypatch):
    def install(**overrides):
        answers = {
            "nvmlInit": lambda: None,
            "nvmlSystemGetDriverVersion": lambda: "580",
            "nvmlDeviceGetCount": lambda: 2,
            "nvmlDeviceGetHandleByIndex": lambda index: index,
            "nvmlDeviceGetUUID": lambda handle: f"GPU-{handle}abc",
            "nvmlDeviceGetMigMode": unsupported,
            "nvmlDeviceGetName": lambda _: "H100",
            "nvmlDeviceGetComputeRunningProcesses": lambda _: [],
            "nvmlDeviceGetCurrentClocksThrottleReasons": lambda _: 0x04,
            "nvmlDeviceGetClockInfo": lambda *_: 1800,
            "nvmlDeviceGetMaxClockInfo": lambda *_: 2000,
        }
        for name, answer in {**answers, **overrides}.items():
            monkeypatch.setattr(pynvml, name, answer)

    monkeypatch.setattr("kernelwatch.devices.torch_probe.DRIVER_FILES", ())
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return install


def warnings():
    log = find_device()
    log.note_state(busy=False)
    log.note_state(busy=True)
    assert all(notice.remedy for notice in log.warnings())
    return [notice.message for notice in log.warnings()]


def test_a_healthy_gpu_at_its_power_cap_gets_no_warning(fake_nvml):
    fake_nvml()
    assert warnings() == []


def test_other_processes_heat_and_low_clocks_are_warned_of(fake_nvml):
    fake_nvml(
        nvmlDeviceGetComputeRunningProcesses=lambda _: ["one", "two"],
        nvmlDeviceGetCurrentClocksThrottleReasons=lambda _: 0x60,
        nvmlDeviceGetClockInfo=lambda _, clock: 1000 if clock == pynvml.NVML_CLOCK_SM else 2000,
    )
    assert warnings() == [
        "Other processes were using the GPU: 2.",
        "The GPU was throttled by heat.",
        "The GPU's core clock ran at 50% of its top speed.",
    ]


@pytest.mark.parametrize(
    "missing", ["nvmlInit", "nvmlDeviceGetClockInfo", "nvmlDeviceGetComputeRunningProcesses"]
)
def test_a_missing_reading_is_no_error(fake_nvml, missing):
    fake_nvml(**{missing: unsupported})
    assert warnings() == []


@pytest.mark.parametrize(
    ("visible", "uuid"), [("1,0", "GPU-1abc"), ("GPU-1a", "GPU-1abc"), ("", None), ("-1", None)]
)
def test_the_gpu_is_the_one_that_cuda_will_use(fake_nvml, monkeypatch, visible, uuid):
    fake_nvml()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert find_device().identity == uuid


def test_a_gpu_that_may_not_be_opened_hides_no_other(fake_nvml, monkeypatch):
    fake_nvml(nvmlDeviceGetHandleByIndex=lambda index: index or unsupported())
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert find_device().identity == "GPU-1abc"


def test_a_second_run_waits_for_its_gpu_but_not_for_another(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELWATCH_LOCK_DIR", str(tmp_path / "locks"))
    waiting, events = threading.Event(), []

    def second_run():
        with Device("GPU-a").held(lambda _: waiting.set()):
            events.append("second starts")

    thread = threading.Thread(target=second_run)
    with Device("GPU-a").held(pytest.fail), Device("GPU-b").held(pytest.fail):
        assert Device("GPU-a").is_held() and not Device("GPU-c").is_held()
        thread.start()
        assert waiting.wait(30)
        events.append("first ends")
    thread.join()
    assert events == ["first ends", "second starts"]
