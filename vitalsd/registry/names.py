"""What names and buckets may be. The writer and the reader both check."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterable

MAX_NAME_CHARS = 200
MAX_LABELS = 16
MAX_LABEL_CHARS = 256
MAX_BUCKETS = 128
_OUR_LABELS = {"workload", "workload_id", "rank", "vital", "attr", "value"}
RESERVED_LABELS = _OUR_LABELS | {"job", "instance", "le", "quantile"}
INFINITY = float("inf")


def check_attribute(name: str, what: str = "an attribute") -> None:
    if not isinstance(name, str) or not name or not name.isprintable() or " " in name:
        raise ValueError(f"{name!r} cannot name {what}: use printable text with no white space")
    if len(name) > MAX_NAME_CHARS:
        raise ValueError(f"{name[:40]!r}... is longer than {MAX_NAME_CHARS} characters")


def check_vital(name: str) -> None:
    check_attribute(name, "a vital")
    if "." in name:
        raise ValueError(f"{name!r} cannot name a vital: the dot separates it from its attributes")


def check_labels(names: Collection[str]) -> None:
    if len(names) > MAX_LABELS:
        raise ValueError(f"{len(names)} labels are more than the limit of {MAX_LABELS}")
    for name in names:
        check_attribute(name, "a label")
        if name in RESERVED_LABELS or name.startswith("__"):
            raise ValueError(f"vitalsd or Prometheus uses the label {name!r}; choose another name")
        if not (name.isascii() and name.isidentifier()):
            raise ValueError(f"{name!r} cannot name a label: use ASCII letters, digits and _")


def checked_buckets(buckets: Iterable[float | str]) -> tuple[float, ...]:
    """The finite upper bounds. The last bucket, up to infinity, is always there."""
    bounds = tuple(float(bound) for bound in buckets)
    if bounds[-1:] == (INFINITY,):
        bounds = bounds[:-1]
    if len(bounds) > MAX_BUCKETS:
        raise ValueError(f"{len(bounds)} buckets are more than the limit of {MAX_BUCKETS}")
    if not all(a < b for a, b in zip((-INFINITY, *bounds), (*bounds, INFINITY), strict=True)):
        raise ValueError(f"buckets must be finite and in rising order, not {bounds}")
    return bounds
