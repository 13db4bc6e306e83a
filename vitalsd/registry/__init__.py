"""The registry: everything that runs inside a recording process.

It uses the standard library alone, runs on Python 3.10, and avoids `typing`, `json`, `re` and
`threading`, each of which takes longer to import than all of this.
"""

from vitalsd.registry import lifecycle
from vitalsd.registry.attributes import Counter, Gauge, Histogram, Text, Timer
from vitalsd.registry.gate import vitals_enabled
from vitalsd.registry.progress import phase, step
from vitalsd.registry.vitals import Vital, quiet_vital, read_vitals, set_vital, vital

__all__ = [
    "Counter",
    "Gauge",
    "Histogram",
    "Text",
    "Timer",
    "Vital",
    "phase",
    "quiet_vital",
    "read_vitals",
    "set_vital",
    "step",
    "vital",
    "vitals_enabled",
]

lifecycle.install()
