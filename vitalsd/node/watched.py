"""The one wrapper that every source runs in: it survives, logs and reports their failures."""

import logging
from typing import Generic, TypeVar

from vitalsd.model.sources import Sample, Source, SourceState, SourceStatus

log = logging.getLogger(__name__)

T = TypeVar("T")


class Watched(Generic[T]):
    def __init__(self, name: str, source: Source[T], nothing: T) -> None:
        """`nothing` stands in while the source fails: old values must not pass for new."""
        self.source, self._nothing = source, nothing
        self.status = SourceStatus(name, SourceState.STARTING, "", None)

    def sample(self, now: float) -> T:
        before, failure = self.status, None
        try:
            sample = self.source.sample(now)
        except Exception as error:  # noqa: BLE001 - the loop must outlive any source
            failure = error
            sample = Sample(self._nothing, SourceState.DOWN, f"{type(error).__name__}: {error}")
        answered_at = now if sample.state is SourceState.UP else before.answered_at
        self.status = SourceStatus(before.name, sample.state, sample.detail, answered_at)
        if (sample.state, sample.detail) != (before.state, before.detail):
            level = logging.WARNING if sample.state is SourceState.DOWN else logging.INFO
            detail = sample.detail and f": {sample.detail}"
            log.log(level, "%s is %s%s", before.name, sample.state, detail, exc_info=failure)
        return sample.data
