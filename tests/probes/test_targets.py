from dataclasses import replace

import pytest

from vitalsd.model.devices import ComputeMode, Condition, Device, GpuProcess
from vitalsd.probes import targets

GPUS = [Device(i, f"GPU-{name}0", "H100", processes=()) for i, name in enumerate(("aa", "ab", "c"))]


@pytest.mark.parametrize(
    ("listed", "indices"),
    [
        ("", []),
        ("-1", []),
        ("2, 0", [2, 0]),
        ("0,7,1", [0]),
        ("GPU-c,GPU-ab0", [2, 1]),
        ("GPU-a", []),
    ],
)
def test_cuda_visible_devices_is_read_as_cuda_reads_it(monkeypatch, listed, indices):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed)
    assert [gpu.index for gpu in targets.visible(GPUS)] == indices


def test_a_number_is_not_guessed_among_different_models(monkeypatch):
    mixed = [replace(GPUS[0], name="T400"), GPUS[1]]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)
    assert targets.visible(mixed) == []
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    assert targets.visible(mixed) == mixed[:1]


@pytest.mark.parametrize(
    ("changes", "by_default", "when_told"),
    [
        (
            {"processes": (GpuProcess(1, True, compute=False),), "utilization_ratio": 0.1},
            None,
            None,
        ),
        ({"processes": (GpuProcess(1, False),)}, "busy", "busy"),
        ({"utilization_ratio": 0.9}, "busy", "busy"),
        ({"processes": None}, "does not say", "does not say"),
        ({"compute_mode": ComputeMode.EXCLUSIVE_PROCESS}, "exclusive mode", None),
        ({"mps_active": True, "processes": (GpuProcess(1, True),)}, "MPS", None),
        ({"mig_enabled": True}, "MIG", "MIG"),
        ({"condition": Condition.LOST}, "lost", "lost"),
    ],
)
def test_only_an_idle_gpu_is_probed(changes, by_default, when_told):
    for told, word in ((False, by_default), (True, when_told)):
        objection = targets.objection(replace(GPUS[0], **changes), told)
        assert word in objection if word else objection is None
