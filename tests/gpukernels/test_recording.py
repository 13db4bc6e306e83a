import os
import subprocess

import ml_dtypes
import numpy as np
import pytest

import gpukernels as gk
import vitalsd
from tests.gpukernels.scripts import run_script
from tests.gpukernels.vitals import text, total


@pytest.fixture(autouse=True)
def gate_on(segment_dir, monkeypatch):
    monkeypatch.setenv("TORCH_VITAL", "1")


def test_products_record_calls_flops_seconds_and_the_last_shape(place):
    printed = run_script(f"""
        import ml_dtypes
        put = __import__("cupy").asarray if {place.name == "cuda"} else np.asarray
        a, b = (put(np.ones(shape, ml_dtypes.bfloat16)) for shape in [(5, 2, 3), (1, 3, 7)])
        gk.bgemm(a, b), gk.bgemm(a, b, out_dtype="f4"), gk.gemm(a[0], b[0])
        gk.gemm(a[0], b[0], alpha=0)
        gk.synchronize()
        print(vitalsd.read_vitals())
    """)
    batched = {"op": "bgemm", "dtype": "bfloat16"}
    assert total("Gemm.calls", printed, **batched) == total("Gemm.seconds", printed, **batched) == 2
    assert total("Gemm.flops", printed, **batched) == 2 * 2 * 5 * 2 * 3 * 7
    assert text("Gemm.last", printed, **batched) == "batch=5 m=2 n=7 k=3 out=float32"
    assert total("Gemm.calls", printed, op="gemm") == 2
    assert total("Gemm.flops", printed, op="gemm") == 2 * 2 * 3 * 7
    assert 0 < float(text("Gemm.seconds", printed, **batched).partition("sum=")[2]) < 30
    assert text("Engine.backend", printed) == place.name
    assert text("CUDA.used", printed) == {"cpu": "False", "cuda": "true"}[place.name]


@pytest.mark.parametrize(
    ("name", "z"),
    [("complex32", np.zeros((6, 2), np.float16)), ("complex128", np.zeros((3, 2), complex))],
    ids=["complex32", "complex128"],
)
def test_complex_functions_record_calls_elements_and_seconds(place, name, z):
    def totals():
        gk.synchronize()
        lines = [line for line in vitalsd.read_vitals().splitlines(True) if where in line]
        series = ("Unary.calls", "Unary.elements", "Unary.seconds")
        return np.array([total(s, "".join(lines), op="acosh", dtype=name) for s in series])

    where = "device=cpu" if place.name == "cpu" else "device=GPU-"
    before = totals()
    gk.acosh(place.put(z))
    assert (totals() - before).tolist() == [1, 6, 1]


def test_the_device_label_is_the_uuid_that_nvml_gives(device):
    gk.atan(device.put(np.zeros(1, np.complex64)))
    if device.stand_in:
        uuids = os.environ["CUDA_VISIBLE_DEVICES"].split(",")[:1]
    else:
        query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        uuids = subprocess.check_output(query, text=True).split()
    assert any(total("Unary.calls", op="atan", dtype="complex64", device=uuid) for uuid in uuids)


def test_the_gate_is_read_at_every_call(place, monkeypatch):
    a = place.put(np.ones((2, 2), ml_dtypes.bfloat16))
    gk.gemm(a, a)
    gk.synchronize()
    before = vitalsd.read_vitals()
    monkeypatch.setenv("TORCH_VITAL", "off")
    gk.gemm(a[:1], a)
    monkeypatch.setenv("TORCH_VITAL", "on")
    gk.synchronize()
    assert vitalsd.read_vitals() == before
    gk.gemm(a[:1], a)
    assert vitalsd.read_vitals() != before


def test_a_refused_call_is_not_recorded():
    before = vitalsd.read_vitals()
    with pytest.raises(ValueError, match="inner sizes"):
        gk.gemm(np.ones((2, 3)), np.ones((2, 3)))
    assert vitalsd.read_vitals() == before


def test_with_the_gate_off_no_segment_is_made(segment_dir):
    run_script("gk.gemm(np.eye(2), np.eye(2)), gk.exp(np.zeros(1, 'c8'))", TORCH_VITAL="0")
    assert list(segment_dir.iterdir()) == []


def test_the_engines_vitals_reach_a_segment_but_never_print(segment_dir):
    assert run_script("gk.gemm(np.eye(2), np.eye(2))") == ""
    assert list(segment_dir.iterdir())


def test_cuda_used_remembers_a_call_made_with_the_gate_off_and_never_goes_back(device):
    printed = run_script("""
        import cupy
        z = np.zeros(4, "c8")
        gk.exp(z)
        print(vitalsd.read_vitals(), "---")
        os.environ["TORCH_VITAL"] = "0"
        gk.exp(cupy.asarray(z))
        os.environ["TORCH_VITAL"] = "1"
        gk.exp(z), gk.exp(z)
        print(vitalsd.read_vitals())
    """)
    before, after = printed.split("---")
    assert (text("CUDA.used", before), text("CUDA.used", after)) == ("False", "true")
    assert text("Engine.backend", after) == "cpu"
