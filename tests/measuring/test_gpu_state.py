import threading

import pynvml
import pytest

from kernelwatch.gpu import nvml
from kernelwatch.gpu.health import HealthLog
from kernelwatch.gpu.lock import holding_gpu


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
            "nvmlDeviceGetName": lambda _: "H100",
            "nvmlDeviceGetComputeRunningProcesses": lambda _: [],
            "nvmlDeviceGetCurrentClocksThrottleReasons": lambda _: 0x04,
            "nvmlDeviceGetClockInfo": lambda *_: 1800,
            "nvmlDeviceGetMaxClockInfo": lambda *_: 2000,
        }
        for name, answer in {**answers, **overrides}.items():
            monkeypatch.setattr(pynvml, name, answer)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return install


def warnings():
    log = HealthLog(nvml.find_gpu())
    log.note_idle()
    log.note_busy()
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
    assert getattr(nvml.find_gpu(), "uuid", None) == uuid


def test_a_second_run_waits_for_its_gpu_but_not_for_another(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELWATCH_LOCK_DIR", str(tmp_path / "locks"))
    waiting, events = threading.Event(), []

    def second_run():
        with holding_gpu("GPU-a", lambda _: waiting.set()):
            events.append("second starts")

    thread = threading.Thread(target=second_run)
    with holding_gpu("GPU-a", pytest.fail), holding_gpu("GPU-b", pytest.fail):
        thread.start()
        assert waiting.wait(30)
        events.append("first ends")
    thread.join()
    assert events == ["first ends", "second starts"]
