"""The memory probe: random words and their inverse written and read back, then copy bandwidth."""

import numpy as np

from vitalsd.probes.child.hardware import Array, Host
from vitalsd.probes.child.trial import Measurements, Trial, require_same_bits

_SLOTS = 8
_SHIFT_WORDS = 64
_TIMED_COPIES = 8


def _write_and_read(trial: Trial, slots: Array, pattern: Host) -> None:
    """Each slot gets the pattern at its own shift, so that a write to a wrong address shows."""
    hardware, words = trial.hardware, slots.shape[1]
    source = hardware.upload(pattern)
    shifted = [source[i * _SHIFT_WORDS :][:words] for i in range(_SLOTS)]
    for i, expected in enumerate(shifted):
        hardware.copy(expected, slots[i])
    trial.drill(slots)
    for i, expected in enumerate(shifted):
        trial.require_same(slots[i], expected, f"slot {i} of the memory lost its pattern")
    require_same_bits(hardware.download(source), pattern, "a pattern changed on its way back")
    trial.tick()


def probe(trial: Trial) -> Measurements:
    trial.tick()
    hardware, words = trial.hardware, trial.size**2
    slots = hardware.empty((_SLOTS, words), np.uint32)
    pattern = trial.rng.integers(2**32, size=words + _SLOTS * _SHIFT_WORDS, dtype=np.uint32)
    _write_and_read(trial, slots, pattern)
    _write_and_read(trial, slots, ~pattern)

    source, target = slots[: _SLOTS // 2], slots[_SLOTS // 2 :]

    def copy_often() -> None:
        for _ in range(_TIMED_COPIES):
            hardware.copy(source, target)

    seconds = min(hardware.seconds(copy_often) for _ in range(3))
    trial.require_same(target, source, "a copy differs from its source")
    return {"bytes_per_second": 2 * source.nbytes * _TIMED_COPIES / seconds}  # read plus written
