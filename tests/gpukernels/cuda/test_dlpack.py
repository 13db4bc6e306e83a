"""CUDA arrays of other libraries."""

import ml_dtypes
import numpy as np
import pytest

import gpukernels as gk
from tests.gpukernels.places import Device
from tests.support import needs


class Foreign:
    """Offers nothing but DLPack."""

    def __init__(self, array, **attributes):
        self.array, self.streams = array, []
        vars(self).update(attributes)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        self.streams.append(options["stream"])
        return self.array.__dlpack__(**options)


@pytest.fixture
def torch():
    needs.package("torch")
    import torch

    return torch


def test_dlpack_arrays_are_read_and_written_where_they_are(device):
    values = np.arange(6).reshape(2, 3).astype(ml_dtypes.bfloat16)
    a, out = device.put(values), Foreign(device.put(np.zeros((3, 3), np.float32)))
    assert gk.gemm(Foreign(a.T), Foreign(a), out=out) is out
    assert (device.get(out.array) == values.T.astype(float) @ values.astype(float)).all()


def test_dlpack_inputs_give_a_cupy_array(device):
    z = device.put(np.array([-4, 0, 9], np.complex64))
    assert device.get(gk.sqrt(Foreign(z[::2]))).tolist() == [2j, 3]


def test_a_dlpack_input_reaches_cublas_without_a_copy(stand_in):
    a = Device(stand_in).put(np.eye(2))
    stand_in.set(tracing=1)
    gk.gemm(Foreign(a), Foreign(a.T))
    (call,) = stand_in.take_calls("cublasGemm", "cuLaunch", "cudaMemcpy")
    assert call.details["a"] == call.details["b"] == a.data.ptr


def test_the_producer_is_told_which_stream_will_read(device):
    z = Foreign(device.put(np.zeros(2, np.complex64)))
    with device.cupy.cuda.Stream(non_blocking=True) as stream:
        gk.exp(z)
        stream.synchronize()
    assert z.streams == [stream.ptr]


def test_tensors_that_dlpack_would_misread_are_refused(device):
    z = device.put(np.zeros((2, 2), np.float16))
    with pytest.raises(ValueError, match=r"z.resolve_neg\(\)"):
        gk.exp(Foreign(z, is_neg=lambda: True))
    with pytest.raises(TypeError, match=r"torch.view_as_real\(z\)"):
        gk.exp(Foreign(z, dtype="torch.complex32"))


@pytest.mark.gpu
def test_pytorch_tensors_go_in_and_come_out_without_a_copy(torch):
    a = torch.randint(-4, 5, (64, 32), device="cuda").bfloat16()
    out = torch.empty(64, 64, device="cuda")
    assert gk.gemm(a, a.T, out=out) is out
    assert torch.equal(out.double(), a.double() @ a.double().T)

    result = gk.gemm(a, a.T)
    shared = torch.from_dlpack(result)
    assert shared.data_ptr() == result.data.ptr
    assert torch.equal(shared, out.bfloat16())

    z = torch.tensor([[-4.0, 0.0]], dtype=torch.float16, device="cuda")
    assert gk.sqrt(z, out=z).tolist() == [[0, 2]]


@pytest.mark.gpu
def test_a_pytorch_side_stream_orders_the_engines_work(torch):
    import cupy

    side = torch.cuda.Stream()
    with torch.cuda.stream(side), cupy.cuda.Stream.from_external(side):
        z = torch.zeros(2**24, dtype=torch.complex64, device="cuda")
        gk.sqrt(z, out=z)
        torch.cuda._sleep(10**8)
        z += 16
        gk.sqrt(z, out=z)
        assert (z == 4).all()
    side.synchronize()
