"""Whether the engine's benchmarks have a real GPU to measure, and what to call it."""

import glob
from importlib.metadata import packages_distributions
from importlib.util import find_spec


def gpu_title() -> str | None:
    """The GPU with its CUDA driver version; None without a GPU or without CuPy."""
    if not glob.glob("/dev/nvidia[0-9]*") or not find_spec("cupy"):
        return None
    from cupy.cuda import runtime

    name = runtime.getDeviceProperties(runtime.getDevice())["name"].decode()
    major, minor = divmod(runtime.driverGetVersion() // 10, 100)
    return f"{name} (driver for CUDA {major}.{minor})"


def torch_has_cuda() -> bool:
    if not find_spec("torch"):
        return False
    import torch

    return torch.cuda.is_available()


def installed(*modules: str) -> list[str]:
    """The distributions that provide these modules: CuPy's name depends on its CUDA version."""
    distributions = packages_distributions()
    return [distributions[module][0] for module in modules if module in distributions]
