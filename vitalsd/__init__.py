"""Record vitals from any Python program. Nothing happens unless TORCH_VITAL is on."""

from vitalsd.registry import (
    Counter,
    Gauge,
    Histogram,
    Text,
    Timer,
    Vital,
    phase,
    read_vitals,
    set_vital,
    step,
    vital,
    vitals_enabled,
)

__version__ = "0.1.0"
__all__ = [
    "Counter",
    "Gauge",
    "Histogram",
    "Text",
    "Timer",
    "Vital",
    "phase",
    "read_vitals",
    "set_vital",
    "step",
    "vital",
    "vitals_enabled",
]
