"""The `torch_vital_*` series. These alone grow with the workloads, so the inner loop is lean."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import accumulate

from vitalsd.model.vitals import Numeric, Series
from vitalsd.model.workloads import Workload
from vitalsd_api.exposition import naming
from vitalsd_api.exposition.text import Metric, label_list, number

MAX_INFO_CHARS = 200
INFO = Metric("torch_vital_info", "gauge", "Short text that has stopped changing.")


class _Form:
    """A series' lines with the rank's labels and the values left open, and where they go."""

    __slots__ = ("identities", "parts")

    def __init__(self, series: Series, outputs: Sequence[list[str]], attr: str | None) -> None:
        """`attr` marks a series whose metric name and labels another of its rank has too."""
        marks = {"vital": series.vital, "attr": attr} if attr else {}
        labels = label_list(dict(series.labels) | marks)
        labels = labels and "," + labels
        names = naming.sample_names(*naming.family(series))
        self.identities = [(name, series.labels) for name in names]
        self.parts = [(o, n + "{", labels + "} ") for o, n in zip(outputs, names, strict=True)]
        if len(names) > 1:
            bounds = [*map(number, series.buckets), "+Inf"]
            output, start, _ = self.parts[0]
            self.parts[:1] = [(output, start, f'{labels},le="{le}"}} ') for le in bounds]


class _Scrape:
    def __init__(self, every_series: Collection[Series]) -> None:
        families = {series: naming.family(series) for series in every_series}
        untyped = naming.clashing(families.values())
        self._blocks: dict[str, list[str]] = {}
        self._outputs = {
            series: self._open_blocks(series, family, family in untyped)
            for series, family in families.items()
        }
        self._forms = {s: _Form(s, outputs, None) for s, outputs in self._outputs.items()}
        self._ambiguous = self._sharing_a_line(every_series)

    def _open_blocks(self, series: Series, family: naming.Family, untyped: bool) -> list[list[str]]:
        """For each of the series' sample names, the block of lines that it belongs in."""
        name, type = family
        blocks = []
        for sample_name in naming.sample_names(name, type):
            metric = Metric(
                sample_name if untyped else name,
                "untyped" if untyped else type,
                f"The vital {series.vital}.{series.attr}.",
            )
            blocks.append(self._blocks.setdefault(metric.name, [metric.heading()]))
        return blocks

    def _sharing_a_line(self, among: Collection[Series]) -> set[Series]:
        uses = Counter(key for series in among for key in self._forms[series].identities)
        return {s for s in among if any(uses[key] > 1 for key in self._forms[s].identities)}

    def _forms_for(self, numbers: Mapping[Series, Numeric]) -> Mapping[Series, _Form]:
        """`a/b` and `a_b` get one name. Within a rank, labels must then tell them apart."""
        suspects = [s for s in numbers if s in self._ambiguous] if self._ambiguous else []
        if not (twins := self._sharing_a_line(suspects)):
            return self._forms
        marked = {s: _Form(s, self._outputs[s], attr) for s, attr in _distinct_attrs(twins).items()}
        return {series: marked.get(series) or self._forms[series] for series in numbers}

    def add(self, who: str, numbers: Mapping[Series, Numeric]) -> None:
        forms = self._forms_for(numbers)
        for series, value in numbers.items():
            if isinstance(value, float):
                output, start, end = forms[series].parts[0]
                shown = value if value - value == 0.0 else number(value)
                output.append(f"{start}{who}{end}{shown}\n")
                continue
            counts = list(accumulate(value[:-1]))
            values = (*counts, value[-1], counts[-1])
            for (output, start, end), each in zip(forms[series].parts, values, strict=True):
                output.append(f"{start}{who}{end}{number(each)}\n")

    def text(self) -> str:
        return "".join("".join(self._blocks[name]) for name in sorted(self._blocks))


def _distinct_attrs(twins: Iterable[Series]) -> dict[Series, str]:
    """Two processes of a rank may give one attribute different kinds or buckets."""
    by_name = defaultdict(list)
    for series in twins:
        by_name[series.vital, series.attr, series.labels].append(series)
    return {
        series: series.attr if len(alike) == 1 else f"{series.attr} {series.kind} {_digest(series)}"
        for alike in by_name.values()
        for series in alike
    }


def _digest(series: Series) -> str:
    return hashlib.blake2s(repr(series.buckets).encode(), digest_size=8).hexdigest()


def render(workloads: Sequence[Workload]) -> str:
    ranks = [
        ({"workload": workload.name, "workload_id": workload.id, "rank": rank.number}, rank)
        for workload in workloads
        for rank in workload.ranks
    ]
    every_series: dict[Series, Numeric] = {}
    for _, rank in ranks:
        every_series.update(rank.numbers)
    scrape = _Scrape(every_series)
    for who, rank in ranks:
        scrape.add(label_list(who), rank.numbers)
    return scrape.text() + INFO.render(
        (
            {
                **who,
                "vital": series.vital,
                "attr": series.attr,
                **dict(series.labels),
                "value": text,
            },
            1,
        )
        for who, rank in ranks
        for series, text in rank.texts.items()
        if series in rank.settled and 0 < len(text) <= MAX_INFO_CHARS
    )
