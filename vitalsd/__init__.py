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

TYPE_CHECKING = False
if not TYPE_CHECKING:  # a type checker would take this to allow any misspelt name

    def __getattr__(name):
        """`vitalsd.instrument` is imported on first use."""
        if name != "instrument":
            raise AttributeError(f"module 'vitalsd' has no attribute {name!r}")
        return __import__("vitalsd.instrument").instrument


del TYPE_CHECKING
