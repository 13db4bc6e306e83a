"""GPU calls are timed without making the caller wait."""

import numpy as np
import pytest

import gpukernels as gk
from tests.gpukernels.places import Device
from tests.gpukernels.scripts import run_script
from tests.gpukernels.vitals import total


@pytest.fixture(autouse=True)
def gate_on(segment_dir, monkeypatch):
    monkeypatch.setenv("TORCH_VITAL", "1")


@pytest.fixture
def call(stand_in):
    """Makes one engine call. `call.timed()` and `call.untimed()` count from the test's start."""
    z = Device(stand_in).put(np.zeros(4, np.complex128))

    def call():
        gk.cosh(z, out=z)

    call()
    gk.synchronize()
    labels = {"op": "cosh", "dtype": "complex128"}
    timed, untimed = total("Unary.seconds", **labels), total("Engine.untimed")
    call.timed = lambda: total("Unary.seconds", **labels) - timed
    call.untimed = lambda: total("Engine.untimed") - untimed
    return call


def test_a_busy_gpu_is_never_waited_for_and_a_later_call_records_its_times(stand_in, call):
    stand_in.set(stalled_stream=0, tracing=1)
    for _ in range(5):
        call()
    assert [c.name for c in stand_in.take_calls() if "Sync" in c.name or "Memcpy" in c.name] == []
    assert call.timed() == 0
    stand_in.reset()
    call()
    assert call.timed() == 5
    gk.synchronize()
    assert call.timed() == 6


def test_synchronize_waits_and_records(stand_in, call):
    stand_in.set(stalled_stream=0)
    call()
    gk.synchronize()
    assert call.timed() == 1


def test_a_stalled_stream_does_not_hold_up_the_times_of_another(stand_in, call):
    import cupy

    stand_in.set(stalled_stream=0)
    call()
    with cupy.cuda.Stream(non_blocking=True):
        call(), call(), call()
    assert call.timed() == 2


def test_unread_times_are_bounded_and_the_rest_are_counted(stand_in, call):
    from gpukernels.cuda.timing import MAX_PENDING

    stand_in.set(stalled_stream=0)
    for _ in range(MAX_PENDING + 3):
        call()
    gk.synchronize()
    assert (call.timed(), call.untimed()) == (MAX_PENDING, 3)


def test_events_are_reused(stand_in, call):
    stand_in.set(tracing=1)
    for _ in range(10):
        call()
    assert stand_in.take_calls("cudaEventCreate") == []


def test_no_event_is_touched_with_the_gate_off(stand_in, call, monkeypatch):
    call()
    monkeypatch.setenv("TORCH_VITAL", "0")
    stand_in.set(tracing=1)
    call()
    assert [c.name for c in stand_in.take_calls()] == ["cuLaunchKernel"]


def test_no_event_is_touched_during_graph_capture(stand_in, call):
    call()
    stand_in.set(capturing=1, tracing=1)
    call()
    assert [c.name for c in stand_in.take_calls()] == ["cuLaunchKernel"]
    assert call.untimed() == 1


def test_events_are_queried_in_the_mode_that_spares_other_threads_captures(stand_in, call):
    stand_in.set(tracing=1)
    call(), call()
    assert [c.details for c in stand_in.take_calls("cudaEventQuery")] == [{"capture_mode": 2}]


@pytest.mark.parametrize("function", ["cudaEventRecord", "cudaEventElapsedTime"])
def test_a_failing_event_does_not_fail_the_call(stand_in, call, function):
    stand_in.set(**{function: 700})
    call()
    gk.synchronize()
    assert (call.timed(), call.untimed()) == (0, 1)


def test_compiling_is_not_part_of_a_calls_time(stand_in):
    printed = run_script(
        """
        import cupy
        from tests.support.fake_cuda.control import Control
        z = cupy.asarray(np.zeros(4, "c8"))
        Control().set(tracing=1)
        gk.exp(z[::2])
        print(*(call.name for call in Control().take_calls("cuModuleLoad", "cudaEventRecord")))
        """
    )
    assert printed.split() == ["cuModuleLoadData"] * 2 + ["cudaEventRecord"] * 2


def test_a_call_that_has_finished_by_exit_is_recorded(device):
    printed = run_script("""
        import atexit
        atexit.register(lambda: print(vitalsd.read_vitals()))
        import cupy
        gk.exp(cupy.asarray(np.zeros(4, "c8"))).get()
    """)
    assert total("Unary.seconds", printed) == 1


def test_a_forked_child_leaves_its_parents_events_alone(stand_in):
    printed = run_script("""
        import atexit, cupy
        from tests.support.fake_cuda.control import Control
        atexit.register(lambda: print(len(Control().take_calls("cudaEvent", "cudaDevice")) > 0))
        gk.exp(cupy.asarray(np.zeros(4, "c8")))
        Control().set(tracing=1)
        if os.fork():
            os.wait()
        gk.synchronize()
    """)
    assert printed.split() == ["False", "True"]


@pytest.mark.gpu
def test_on_a_gpu_calls_return_while_their_work_is_still_queued():
    device = Device()
    a = device.put(np.ones((8192, 8192), np.float32))
    out = gk.gemm(a, a)
    gk.synchronize()
    for _ in range(5):
        gk.gemm(a, a, out=out)
    assert not device.cupy.cuda.get_current_stream().done
    gk.synchronize()
    assert device.cupy.cuda.get_current_stream().done


@pytest.mark.gpu
def test_on_a_gpu_a_captured_call_replays():
    device = Device()
    z = device.put(np.array([256], np.complex64))
    gk.sqrt(z, out=z)
    gk.synchronize()
    with device.cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        gk.sqrt(z, out=z)
        graph = stream.end_capture()
        graph.launch(), graph.launch()
    assert device.get(z) == 2
