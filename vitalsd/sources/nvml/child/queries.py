"""Where each of the model's fields comes from. A query gives one or more, in base units."""

from collections.abc import Callable
from typing import Any

import pynvml as nvml

Query = Callable[[Any], tuple[Any, ...]]

_ALL_LINKS = 0xFFFFFFFF
_MIB = 1 << 20


def known(value: Any) -> Any:
    """NVML writes "not available" as a 32-bit or 64-bit number with all or most bits set."""
    return None if value == 0xFFFFFFFF or not 0 <= value < 0x7FFFFFFFFFFFFFF0 else value


def scaled(value: Any, factor: float) -> Any:
    if known(value) is None:
        return None
    # Dividing gives 0.57 for 57, where multiplying by 0.01 gives 0.5700000000000001.
    return value * factor if factor >= 1 else value / round(1 / factor)


def _one(function: str, *arguments: int, factor: float = 1) -> Query:
    call = getattr(nvml, f"nvmlDeviceGet{function}")
    return lambda handle: (scaled(call(handle, *arguments), factor),)


def _percent(function: str) -> Query:
    call = getattr(nvml, f"nvmlDeviceGet{function}")
    return lambda handle: (scaled(call(handle)[0], 0.01),)


def _utilization(handle: Any) -> tuple[Any, ...]:
    rates = nvml.nvmlDeviceGetUtilizationRates(handle)
    return scaled(rates.gpu, 0.01), scaled(rates.memory, 0.01)


def memory(handle: Any) -> tuple[Any, ...]:
    found = nvml.nvmlDeviceGetMemoryInfo(handle, nvml.nvmlMemory_v2)
    return tuple(map(known, (found.used, found.free, found.total, found.reserved)))


def _memory_v1(handle: Any) -> tuple[Any, ...]:
    found = nvml.nvmlDeviceGetMemoryInfo(handle)
    return tuple(map(known, (found.used, found.free, found.total)))


def _licensed(handle: Any) -> tuple[Any, ...]:
    found = nvml.nvmlDeviceGetGridLicensableFeatures(handle)
    if not found.isGridLicenseSupported:
        raise nvml.NVMLError(nvml.NVML_ERROR_NOT_SUPPORTED)
    features = found.gridLicensableFeatures[: found.licensableFeaturesCount]
    return (any(feature.featureState for feature in features),)


def _remapped_rows(handle: Any) -> tuple[Any, ...]:
    return tuple(map(known, nvml.nvmlDeviceGetRemappedRows(handle)))


def _ecc(kind: int, span: int) -> Query:
    return _one("TotalEccErrors", kind, span)


def _pcie_rate(direction: int) -> Query:
    return _one("PcieThroughput", direction, factor=1024)


# One call of nvmlDeviceGetFieldValues reads these: the field, its scope, and the factor.
FIELD_VALUES: dict[str, tuple[int, int, float]] = {
    "ecc_corrected_errors": (3, 0, 1),
    "ecc_uncorrected_errors": (4, 0, 1),
    "ecc_lifetime_corrected_errors": (5, 0, 1),
    "ecc_lifetime_uncorrected_errors": (6, 0, 1),
    "retired_single_bit_pages": (29, 0, 1),
    "retired_double_bit_pages": (30, 0, 1),
    "retired_pages_pending": (31, 0, 1),
    "nvlink_crc_errors": (38, 0, 1),
    "nvlink_replays": (52, 0, 1),
    "nvlink_recoveries": (59, 0, 1),
    "power_cap_seconds": (74, 0, 1e-9),
    "memory_temperature_celsius": (82, 0, 1),
    "energy_joules": (83, 0, 1e-3),
    "nvlinks": (91, 0, 1),
    "nvlink_transmit_bytes": (138, _ALL_LINKS, 1024),
    "nvlink_receive_bytes": (139, _ALL_LINKS, 1024),
    "remapped_correctable_rows": (142, 0, 1),
    "remapped_uncorrectable_rows": (143, 0, 1),
    "row_remap_pending": (144, 0, 1),
    "row_remap_failure": (145, 0, 1),
    "recovery_action": (230, 0, 1),
    "software_thermal_seconds": (269, 0, 1e-9),
    "hardware_thermal_seconds": (270, 0, 1e-9),
    "power_brake_seconds": (271, 0, 1e-9),
}

# Hopper and later count NVLink errors only link by link, under other fields.
LINK_FIELD_VALUES = {"nvlink_replays": 161, "nvlink_recoveries": 162, "nvlink_crc_errors": 163}

# GPU performance monitoring, on Hopper and later: the metric and the factor.
GPM_METRICS: dict[str, tuple[int, float]] = {
    "engine_active_ratio": (1, 0.01),
    "tensor_active_ratio": (5, 0.01),
    "dram_active_ratio": (10, 0.01),
    "pcie_transmit_bytes_per_second": (20, _MIB),
    "pcie_receive_bytes_per_second": (21, _MIB),
}

_MEMORY = ("memory_used_bytes", "memory_free_bytes", "memory_total_bytes")
_ROWS = ("remapped_correctable_rows", "remapped_uncorrectable_rows")

# In order. A query is skipped when its first field has been read already.
QUERIES: list[tuple[tuple[str, ...], Query]] = [
    (("utilization_ratio", "memory_utilization_ratio"), _utilization),
    (("encoder_utilization_ratio",), _percent("EncoderUtilization")),
    (("decoder_utilization_ratio",), _percent("DecoderUtilization")),
    ((*_MEMORY, "memory_reserved_bytes"), memory),
    (_MEMORY, _memory_v1),
    (("power_watts",), _one("PowerUsage", factor=1e-3)),
    (("power_limit_watts",), _one("EnforcedPowerLimit", factor=1e-3)),
    (("energy_joules",), _one("TotalEnergyConsumption", factor=1e-3)),
    (("temperature_celsius",), _one("Temperature", nvml.NVML_TEMPERATURE_GPU)),
    (("temperature_celsius",), _one("TemperatureV", nvml.NVML_TEMPERATURE_GPU)),
    (("sm_clock_hertz",), _one("ClockInfo", nvml.NVML_CLOCK_SM, factor=1e6)),
    (("sm_clock_max_hertz",), _one("MaxClockInfo", nvml.NVML_CLOCK_SM, factor=1e6)),
    (("memory_clock_hertz",), _one("ClockInfo", nvml.NVML_CLOCK_MEM, factor=1e6)),
    (("clock_events",), _one("CurrentClocksEventReasons")),
    (("clock_events",), _one("CurrentClocksThrottleReasons")),
    (("ecc_corrected_errors",), _ecc(0, 0)),
    (("ecc_uncorrected_errors",), _ecc(1, 0)),
    (("ecc_lifetime_corrected_errors",), _ecc(0, 1)),
    (("ecc_lifetime_uncorrected_errors",), _ecc(1, 1)),
    ((*_ROWS, "row_remap_pending", "row_remap_failure"), _remapped_rows),
    (("pcie_generation",), _one("CurrPcieLinkGeneration")),
    (("pcie_generation_max",), _one("MaxPcieLinkGeneration")),
    (("pcie_lanes",), _one("CurrPcieLinkWidth")),
    (("pcie_lanes_max",), _one("MaxPcieLinkWidth")),
    (("pcie_replays",), _one("PcieReplayCounter")),
    # Each of these two watches the bus for 20 ms, so they serve only where GPM does not.
    (("pcie_transmit_bytes_per_second",), _pcie_rate(nvml.NVML_PCIE_UTIL_TX_BYTES)),
    (("pcie_receive_bytes_per_second",), _pcie_rate(nvml.NVML_PCIE_UTIL_RX_BYTES)),
    (("compute_mode",), _one("ComputeMode")),
    (("mig_enabled",), lambda handle: (nvml.nvmlDeviceGetMigMode(handle)[0],)),
    (("vgpu_licensed",), _licensed),
]
