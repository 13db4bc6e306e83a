"""Which backend a call gets, and what it is told when there is none."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpukernels as gk
from tests.gpukernels.places import broadcast
from tests.gpukernels.scripts import run_script
from tests.support import needs

CALL_ON_A_FOREIGN_GPU_ARRAY = """
    class Tensor:
        def __dlpack_device__(self):
            return 2, 0
    try:
        gk.exp(Tensor())
    except gk.EngineError as error:
        print(type(error).__name__, error)
"""


def test_cpu_work_loads_no_gpu_library():
    printed = run_script("""
        gk.gemm(np.eye(2), np.eye(2)), gk.exp(np.zeros(2, "c8")), gk.synchronize()
        print([name for name in sys.modules if name.startswith(("cupy", "cuda", "torch"))])
    """)
    assert printed == "[]\n"


def test_without_cupy_a_cuda_array_says_what_to_install():
    printed = run_script("\n    sys.modules['cupy'] = None" + CALL_ON_A_FOREIGN_GPU_ARRAY)
    assert printed.startswith("MissingLibraryError CUDA arrays need CuPy")
    assert "pip install 'vitalsd[cuda13]'" in printed


def test_without_a_driver_or_a_visible_gpu_a_cuda_array_says_so():
    needs.package("cupy")
    printed = run_script(CALL_ON_A_FOREIGN_GPU_ARRAY, CUDA_VISIBLE_DEVICES="")
    assert printed.startswith("MissingDriverError the NVIDIA driver")


@pytest.mark.parametrize("value", [[1j], 1j, None, "z"], ids=repr)
def test_what_is_not_an_array_is_a_type_error(value):
    with pytest.raises(TypeError, match="z must be a NumPy array or a CUDA array"):
        gk.exp(value)


def test_a_pytorch_tensor_on_the_cpu_is_not_converted_unasked():
    needs.package("torch")
    import torch

    with pytest.raises(TypeError, match="z is a Tensor that is not on a CUDA GPU"):
        gk.exp(torch.zeros(2, dtype=torch.complex64))


def test_a_numpy_scalar_is_a_0d_input_but_no_output():
    assert gk.sqrt(np.complex64(-4)) == np.array(2j)
    with pytest.raises(TypeError, match="not a NumPy scalar"):
        gk.sqrt(np.complex64(-4), out=np.complex64(0))


def test_an_array_subclass_is_filled_and_returned(tmp_path):
    out = np.memmap(tmp_path / "out", np.float64, "w+", shape=(2, 2))
    assert gk.gemm(np.eye(2), np.eye(2), alpha=3, out=out) is out
    assert out.tolist() == [[3, 0], [0, 3]]


def test_a_read_only_array_is_an_input_but_no_output():
    z = np.frombuffer(bytes(8), np.complex64)
    assert gk.exp(z) == 1
    with pytest.raises(ValueError, match="out is read-only"):
        gk.exp(z, out=z)


def test_an_out_whose_elements_share_memory_is_refused(place):
    z = place.put(np.zeros(3, np.complex64))
    with pytest.raises(ValueError, match="share memory"):
        gk.exp(z, out=broadcast(place, z[:1], (3,)))


def test_nothing_moves_between_the_cpu_and_a_gpu(device):
    host = np.eye(2)
    gpu = device.put(host)
    for a, b, out in [(host, gpu, None), (gpu, host, None), (gpu, gpu, host), (host, host, gpu)]:
        with pytest.raises(TypeError, match=r"is on a GPU but \w+ is a NumPy array"):
            gk.gemm(a, b, out=out)


def test_running_out_of_memory_names_the_cause_and_the_remedy(place):
    one = place.put(np.ones((1, 1)))
    with pytest.raises(gk.OutOfMemoryError, match=r"out of memory.*smaller arrays") as caught:
        gk.gemm(broadcast(place, one, (2**24, 1)), broadcast(place, one, (1, 2**24)))
    assert isinstance(caught.value, MemoryError)
    with pytest.raises(gk.OutOfMemoryError):
        gk.exp(broadcast(place, place.put(np.ones(1, np.complex64)), (2**48,)))
    assert place.get(gk.gemm(one, one)) == 1


def test_threads_may_call_at_once(place):
    def work(seed):
        a = place.put(np.full((8, 8), seed, np.float32))
        z = place.put(np.full(100, seed * seed, np.complex64))
        return place.get(gk.gemm(a, a, alpha=seed))[0, 0], place.get(gk.sqrt(z))[-1]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(64))) == [(8 * seed**3, seed) for seed in range(64)]
