"""The recorded values, as JSON or as lines."""

import hashlib
import math
from collections.abc import Iterator
from itertools import accumulate, chain
from typing import Literal, NamedTuple

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel, Field

from vitalsd.model.vitals import Kind, Numeric, Series
from vitalsd.model.workloads import Workload
from vitalsd.registry.lines import line
from vitalsd_api.wire import Filter, Number, Page, Paging, TheNode, number

router = APIRouter()


class Bucket(BaseModel):
    le: Number
    count: Number = Field(description="Observations up to and including `le`.")


class Distribution(BaseModel):
    count: Number
    sum: Number
    buckets: list[Bucket]


class VitalItem(BaseModel):
    workload: str
    workload_id: str
    rank: int
    vital: str
    attr: str
    kind: Kind
    labels: dict[str, str]
    value: float | str | Distribution = Field(
        description='Text, a number (or "NaN", "+Inf", "-Inf"), or a histogram\'s distribution.'
    )


class _Row(NamedTuple):
    workload: Workload
    rank: int
    series: Series
    value: Numeric | str


def _distribution(series: Series, value: tuple[float, ...]) -> Distribution:
    counts = list(accumulate(value[:-1]))
    bounds = (*series.buckets, math.inf)
    buckets = [Bucket(le=number(le), count=number(n)) for le, n in zip(bounds, counts, strict=True)]
    return Distribution(count=number(counts[-1]), sum=number(value[-1]), buckets=buckets)


def _item(row: _Row) -> VitalItem:
    workload, rank, series, value = row
    shown: Number | str | Distribution
    if isinstance(value, tuple):
        shown = _distribution(series, value)
    else:
        shown = value if isinstance(value, str) else number(value)
    return VitalItem(
        workload=workload.name,
        workload_id=workload.id,
        rank=rank,
        vital=series.vital,
        attr=series.attr,
        kind=series.kind,
        labels=dict(series.labels),
        value=shown,
    )


def _sort_key(series: Series) -> str:
    """By name and labels for people; the digest keeps it unique and short enough for a cursor."""
    readable = " ".join(chain((series.vital, series.attr), *series.labels))[:100]
    return readable + " " + hashlib.blake2s(repr(series).encode(), digest_size=8).hexdigest()


def _rows(
    workloads: list[Workload], vital: str | None, attr: str | None, after: str
) -> Iterator[tuple[str, _Row]]:
    for workload in workloads:
        for rank in workload.ranks:
            prefix = f"{workload.id} {rank.number:010} "
            if prefix >= after[: len(prefix)]:
                yield from sorted(
                    (prefix + _sort_key(series), _Row(workload, rank.number, series, value))
                    for series, value in chain(rank.numbers.items(), rank.texts.items())
                    if vital in (None, series.vital) and attr in (None, series.attr)
                )


@router.get(
    "/v1/vitals",
    response_model=Page[VitalItem],
    responses={200: {"content": {"text/plain": {"schema": {"type": "string"}}}}},
)
def list_vitals(
    node: TheNode,
    paging: Paging,
    workload: Filter = None,
    vital: Filter = None,
    attr: Filter = None,
    format: Literal["json", "text"] = "json",
) -> Page[VitalItem] | PlainTextResponse:
    """`workload` is a name or an id; an id also finds one that only history keeps.

    `format=text` gives every match as a line, in one page.
    """
    chosen = [w for w in node.state.workloads if (workload or None) in (None, w.name, w.id)]
    if workload and not chosen and (ended := node.history.workload(workload)):
        chosen = [ended]
    if format == "json":
        return paging.page(_rows(chosen, vital or None, attr or None, paging.cursor), _item)
    rows = (row for _, row in _rows(chosen, vital or None, attr or None, ""))
    return PlainTextResponse("".join(line(*row.series[:4], row.value) for row in rows))
