"""What NVML's error codes mean for us."""

import pynvml as nvml

GPU_GONE = {nvml.NVML_ERROR_GPU_IS_LOST, nvml.NVML_ERROR_GPU_NOT_FOUND}
DRIVER_GONE = {
    nvml.NVML_ERROR_UNINITIALIZED,
    nvml.NVML_ERROR_DRIVER_NOT_LOADED,
    nvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH,
}

UNSUPPORTED = "unsupported"
OLD_DRIVER = "old driver"
RESET_REQUIRED = "reset required"
UNKNOWN = "unknown error"
_REASONS = {
    nvml.NVML_ERROR_NOT_SUPPORTED: UNSUPPORTED,
    nvml.NVML_ERROR_NO_PERMISSION: "no permission",
    nvml.NVML_ERROR_FUNCTION_NOT_FOUND: OLD_DRIVER,
    nvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH: OLD_DRIVER,
    nvml.NVML_ERROR_INVALID_ARGUMENT: OLD_DRIVER,  # its answer to a field that it has not heard of
    nvml.NVML_ERROR_RESET_REQUIRED: RESET_REQUIRED,
    nvml.NVML_ERROR_UNKNOWN: UNKNOWN,
}


def reason(code: int) -> str:
    """Why one value is missing. An error that concerns the whole GPU or driver is raised."""
    if code in GPU_GONE or code in DRIVER_GONE:
        raise nvml.NVMLError(code)
    return _REASONS.get(code) or f"NVML error {code}"
