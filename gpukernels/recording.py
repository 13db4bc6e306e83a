"""The engine's vitals. With the gate off, a call costs one look at the gate."""

from functools import cache

from gpukernels.cuda.loading import cuda_used
from gpukernels.model import Backend, DType, Product, Timer
from vitalsd.registry import Text, quiet_vital, vitals_enabled

_BACKEND = quiet_vital("Engine").attr("backend")
_UNTIMED = quiet_vital("Engine").counter("untimed")
_CUDA_USED = quiet_vital("CUDA").attr("used")


class GemmMeters:
    def __init__(self, op: str, dtype: DType, backend: str, device: str) -> None:
        gemm = quiet_vital("Gemm")
        labels = {"op": op, "dtype": dtype.name, "device": device}
        self._backend = backend
        self._calls = gemm.counter("calls").labels(**labels)
        self._flops = gemm.counter("flops").labels(**labels)
        self._last = gemm.attr("last").labels(**labels)
        self.timer: Timer = gemm.timer("seconds").labels(**labels).observe

    def count(self, product: Product) -> None:
        (batches, m, n), k = product.out.shape, product.a.shape[2]
        self._calls.inc()
        self._flops.inc(0 if product.only_scales else 2 * batches * m * n * k)
        _show(
            self._last,
            f"batch={batches} m={m} n={n} k={k} out={_name(product.out.dtype)}"
            + (" tf32" if product.tf32 else ""),
        )
        _show_backend(self._backend)


class UnaryMeters:
    def __init__(self, op: str, dtype: str, backend: str, device: str) -> None:
        unary = quiet_vital("Unary")
        labels = {"op": op, "dtype": dtype, "device": device}
        self._backend = backend
        self._calls = unary.counter("calls").labels(**labels)
        self._elements = unary.counter("elements").labels(**labels)
        self.timer: Timer = unary.timer("seconds").labels(**labels).observe

    def count(self, elements: int) -> None:
        self._calls.inc()
        self._elements.inc(elements)
        _show_backend(self._backend)


_gemm_meters, _unary_meters = cache(GemmMeters), cache(UnaryMeters)


def gemm_meters(op: str, dtype: DType, backend: Backend) -> GemmMeters | None:
    return _gemm_meters(op, dtype, backend.name, backend.device) if vitals_enabled() else None


def unary_meters(op: str, dtype: str, backend: Backend) -> UnaryMeters | None:
    return _unary_meters(op, dtype, backend.name, backend.device) if vitals_enabled() else None


def count_untimed() -> None:
    """A GPU call is in `calls` but will never be in `seconds`."""
    _UNTIMED.inc()


@cache
def _name(dtype: DType) -> str:
    return dtype.name  # NumPy builds this string anew each time, in Python


def _show_backend(backend: str) -> None:
    _show(_BACKEND, backend)
    # The spellings are PyTorch's. A forked child has not used CUDA, but may inherit a "true".
    if _CUDA_USED.value != "true":
        _show(_CUDA_USED, "true" if cuda_used() else "False")


def _show(attribute: Text, text: str) -> None:
    if attribute.value != text:
        attribute.set(text)
