"""Reads the engine's vitals back from their lines."""

import re

import vitalsd

_LINE = re.compile(r"\[TORCH_VITAL\] ([\w.]+)(?:\{(.*)\})?\t\t (.*)")


def text(name, lines=None, **labels):
    """The value of the one series of that name that has these labels, or None."""
    wanted = {f"{key}={value}" for key, value in labels.items()}
    found = [
        value
        for series, pairs, value in _LINE.findall(vitalsd.read_vitals() if lines is None else lines)
        if series == name and wanted <= set(pairs.split(","))
    ]
    assert len(found) <= 1, found
    return found[0] if found else None


def total(name, lines=None, **labels):
    """A counter's value, or the number of a timer's observations."""
    return float((text(name, lines, **labels) or "0").removeprefix("count=").split()[0])
