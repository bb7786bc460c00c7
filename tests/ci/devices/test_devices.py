import importlib.util

import pytest

from kernelwatch.devices import nvml, torch_probe
from kernelwatch.devices.finding import choose_gpus, find_device, visible_gpus
from kernelwatch.errors import UserError
from kernelwatch_reports import comparison
from support.shards import STAND_INS, sized_project

FAKE_TORCH = """
import os
from types import SimpleNamespace as Fields
listed = os.environ.get("HIP_VISIBLE_DEVICES") or os.environ.get("CUDA_VISIBLE_DEVICES", "0,1")
shown = [int(number) for number in listed.split(",")]
version = Fields(hip={hip!r})
cuda = Fields(
    is_available=lambda: True,
    device_count=lambda: len(shown),
    get_device_properties=lambda index: Fields(
        name={name!r},
        uuid={uuid!r}.format(shown[index]),
        pci_domain_id=0,
        pci_bus_id=shown[index],
        pci_device_id=0,
    ),
)
"""


@pytest.fixture
def machine(monkeypatch, tmp_path):
    spec = importlib.util.spec_from_file_location("stand_in", STAND_INS / "pynvml.py")
    stand_in = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(stand_in)
    monkeypatch.setattr(nvml, "pynvml", stand_in)
    monkeypatch.setattr(torch_probe, "DRIVER_FILES", ())
    for name in ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"):
        monkeypatch.delenv(name, raising=False)

    def install(gpus="", torch=None, **variables):
        if torch is not None:
            (tmp_path / "torch.py").write_text(torch)
            monkeypatch.setattr(torch_probe, "DRIVER_FILES", [tmp_path])
            variables["PYTHONPATH"] = str(tmp_path)
        for name, value in {"STAND_IN_GPUS": gpus, **variables}.items():
            monkeypatch.setenv(name, value)

    return install


def is_found_where_it_is_stored(device, torch_name):
    used = [comparison.Device(kind="gpu", name=torch_name), comparison.Device(kind="cpu", name="x")]
    return all(device.series_name(each) in device.series_names() for each in used)


@pytest.mark.parametrize(
    ("visible", "identity", "model"),
    [
        ("MIG-stand-in-1-1", "MIG-stand-in-1-1", "A100 MIG 3g.20gb"),
        ("1", "MIG-stand-in-1-0", "A100 MIG 1g.5gb"),
        ("GPU-stand-in-1", "MIG-stand-in-1-0", "A100 MIG 1g.5gb"),
        ("0", "GPU-stand-in-0", "A100"),
    ],
)
def test_a_slice_has_its_own_lock_and_series(machine, visible, identity, model):
    machine("A100,A100:1g.5gb:3g.20gb", CUDA_VISIBLE_DEVICES=visible)
    device = find_device()
    assert (device.identity, device.series_names()[0]) == (identity, model)
    assert is_found_where_it_is_stored(device, model)


@pytest.mark.parametrize(
    ("hip", "name", "uuid", "identity"),
    [
        (None, "H100", "ab-{}", "GPU-ab-1"),
        (None, "H100 MIG 1g.10gb", "ab-{}", "MIG-ab-1"),
        ("6.4", "MI300X", "0000-00", "PCI-0-1-0"),
    ],
)
def test_without_nvml_torch_names_the_gpu_and_its_lock(
    machine, monkeypatch, hip, name, uuid, identity
):
    machine(torch=FAKE_TORCH.format(hip=hip, name=name, uuid=uuid))
    first, second = visible_gpus()
    assert first.identity != second.identity == identity
    assert ("HIP_VISIBLE_DEVICES" in second.selector) == bool(hip)
    for variable, value in second.selector.items():
        monkeypatch.setenv(variable, value)
    assert find_device() == second
    assert is_found_where_it_is_stored(second, name)


def test_torch_is_asked_where_cuda_orders_unlike_gpus_by_speed(machine):
    torch = FAKE_TORCH.format(hip=None, name="H100", uuid="stand-in-1")
    machine("L4,H100", torch, CUDA_DEVICE_ORDER="FASTEST_FIRST")
    assert (find_device().model, find_device().identity) == ("H100", "GPU-stand-in-1")


def test_a_gpu_that_nothing_can_name_still_has_a_lock(machine):
    machine(torch="raise ImportError")
    assert (find_device().identity, find_device().model) == ("0", None)


def test_gpus_are_numbered_among_the_visible_ones(machine):
    machine("H100,H100,H100,L4", CUDA_VISIBLE_DEVICES="2,1,7,3")
    chosen = choose_gpus("all")
    assert [gpu.identity for gpu in chosen.values()] == ["GPU-stand-in-2", "GPU-stand-in-1"]
    assert list(choose_gpus(" 1, 1,GPU-stand-in-2")) == [1, 0]


@pytest.mark.parametrize(
    ("gpus", "wanted", "told"),
    [
        ("H100,L4,H100", "all", "one model at a time: 0,2 (H100) and 1 (L4)"),
        ("A100:1g.5gb:3g.20gb", "0,1", "different models"),
        ("H100", "0,1", "names '1', which is not a visible GPU"),
        ("H100", "", "names ''"),
        ("", "all", "no GPU is visible"),
    ],
)
def test_a_choice_of_unlike_or_absent_gpus_is_refused(machine, gpus, wanted, told):
    machine(gpus)
    with pytest.raises(UserError) as refusal:
        choose_gpus(wanted)
    assert told in str(refusal.value)


def test_a_gpu_that_admits_one_process_is_the_machines_fault_not_a_broken_case(tmp_path):
    benchmark = f"""
        import fcntl
        context = open({str(tmp_path / "context")!r}, "w")
        def track_one():
            try:
                fcntl.flock(context, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                raise RuntimeError("CUDA error: CUDA-capable device(s) is/are busy or unavailable")
            return 1
    """
    project = sized_project(tmp_path, "H100")
    project.git("branch", "--force", "main")
    assert project.run("run").status == 0
    project.commit({"benchmarks/one.py": benchmark})
    project.git("branch", "--force", "main")
    run = project.continuous("main", "-b", "track_one")
    assert run.status == 2
    assert "exclusive-process mode" in run.comparison["error"]

    for launcher in ([], ["--gpus", "all"]):
        recording = project.run("run", *launcher)
        assert "1 commit to measure" in recording.stdout
        assert (recording.status, "exclusive-process mode" in recording.stderr) == (2, True)
    assert len(list(project.root.glob(".asv/history/records/*/*"))) == 1

    project.environment["STAND_IN_GPUS"] = "L4"
    assert "The history has no results of L4, only of" in project.run("confirm").stderr
