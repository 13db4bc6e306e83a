"""Prometheus's text format, version 0.0.4.

Written here because prometheus-client takes 25 times as long over a large scrape, and adds
`_total` to counters whose names are not ours to choose.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

Labels = Mapping[str, object]
Type = Literal["counter", "gauge", "histogram", "untyped"]

_NOT_FINITE = {"nan": "NaN", "inf": "+Inf", "-inf": "-Inf"}


def number(value: float) -> str:
    text = repr(value)
    return _NOT_FINITE.get(text, text)


def _escape(text: str) -> str:
    return text.replace("\\", "\\\\").replace("\n", "\\n")


def label_list(labels: Labels) -> str:
    """Without braces. A label whose value is None is left out."""
    escaped = ((k, _escape(str(v)).replace('"', '\\"')) for k, v in labels.items() if v is not None)
    return ",".join(f'{name}="{value}"' for name, value in escaped)


@dataclass(frozen=True)
class Metric:
    name: str
    type: Type
    help: str

    def heading(self) -> str:
        return f"# HELP {self.name} {_escape(self.help)}\n# TYPE {self.name} {self.type}\n"

    def render(self, samples: Iterable[tuple[Labels, float | None]]) -> str:
        """A value that is None was not measured, and is left out."""
        return self.render_listed((label_list(labels), value) for labels, value in samples)

    def render_listed(self, samples: Iterable[tuple[str, float | None]]) -> str:
        """The same, for labels that many metrics share and `label_list` has written once."""
        lines = "".join(
            f"{self.name}{{{labels}}} {number(float(value))}\n"
            if labels
            else f"{self.name} {number(float(value))}\n"
            for labels, value in samples
            if value is not None
        )
        return lines and self.heading() + lines
