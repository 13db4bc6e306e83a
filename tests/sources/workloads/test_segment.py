import os
import shutil

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.daemon import parse_scrape
from tests.support.programs import run_program
from tests.support.reading import Reader, scrape_of
from vitalsd.registry import layout

EVERY_KIND = """
    v = vitalsd.vital("T")
    v.counter("c").labels(k="v").inc(3); v.gauge("g").set(2.5)
    v.histogram("h", [1]).observe(4); v.attr("a") << "text"
"""
VALUES = {"T.c v": 3, "T.g": 2.5, "T.h": (0, 1, 4), "T.a": "text"}


@pytest.fixture
def segment(segment_dir):
    run_program(EVERY_KIND)
    return next(segment_dir.iterdir())


def _used(segment):
    with segment.open("rb") as file:
        return bytearray(
            os.pread(file.fileno(), layout.HEADER.unpack(file.read(128))[layout.END], 0)
        )


def _append(segment, fields, payload):
    data = _used(segment) + layout.record(layout.descriptor(fields), payload)
    memoryview(data).cast("q")[layout.END] = len(data)
    segment.write_bytes(data)


def test_foreign_and_corrupt_files_are_skipped_counted_once_and_kept(
    segment, segment_dir, tmp_path
):
    (segment_dir / "notes.txt").write_text("hello")
    (segment_dir / os.fsdecode(b"\xff.seg")).write_bytes(b"")
    (segment_dir / "noise.seg").write_bytes(os.urandom(5000))
    (segment_dir / "folder.seg").mkdir()
    (segment_dir / "link.seg").symlink_to(segment)
    os.mkfifo(segment_dir / "fifo.seg")
    shutil.copy(segment, segment_dir / "copy.seg")
    with (segment_dir / "huge.seg").open("wb") as huge:
        huge.write(layout.MAGIC + layout.HEADER.pack(1, 1 << 40, *[0] * 14))
        huge.truncate(1 << 40)
    reader = Reader(totals_dir=tmp_path / "totals")
    assert reader.values(now=1) == reader.values(now=60) == VALUES
    assert reader.dropped == {"foreign_file": 1, "unreadable_segment": 1, "corrupt_segment": 6}
    assert len(os.listdir(segment_dir)) == 8


def test_a_hard_link_cannot_pass_off_a_file(segment, tmp_path):
    os.link(segment, tmp_path / "elsewhere")
    assert Reader().workloads() == ()


def test_a_truncated_live_segment_keeps_its_last_values(start_program, segment_dir):
    program = start_program(EVERY_KIND + "    pause()")
    reader = Reader()
    reader.workloads()
    os.truncate(next(segment_dir.iterdir()), 0)
    assert (reader.values(), reader.workload().state) == (VALUES, "running")
    program.kill()
    assert (reader.values(), reader.workload().state) == (VALUES, "vanished")


def test_a_later_format_is_skipped_with_the_remedy(segment, caplog):
    data = _used(segment)
    memoryview(data).cast("q")[layout.VERSION] += 1
    segment.write_bytes(data)
    assert Reader().workloads() == ()
    assert "upgrade the daemon" in caplog.text


def test_a_kind_from_a_later_release_is_passed_over(segment):
    _append(segment, ["sketch", "T", "s", ""], bytes(64))
    assert Reader().values() == VALUES


@pytest.mark.parametrize(
    ("fields", "payload_bytes"),
    [
        (["gauge", "T", "a b", ""], 8),
        (["gauge", "T", "x", "", "rank", "1"], 8),
        (["gauge", "T", "x", "", "k", ""], 8),
        (["gauge", "T", "x", ""], 16),
        (["histogram", "T", "x", "2 1"], 32),
        (["text", "T", "x", ""], 8),
        (["gauge"], 8),
    ],
)
def test_a_record_that_no_writer_makes_marks_the_segment_corrupt(segment, fields, payload_bytes):
    _append(segment, fields, bytes(payload_bytes))
    reader = Reader()
    assert (reader.workloads(), reader.dropped) == ((), {"corrupt_segment": 1})


@settings(
    max_examples=300,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.lists(st.tuples(st.floats(0, 1), st.binary(min_size=1, max_size=8)), max_size=4))
def test_arbitrary_damage_is_either_refused_or_renders(segment, damage):
    whole = _used(segment)
    data = whole.copy()
    for where, noise in damage:
        start = int(where * len(data))
        data[start : start + len(noise)] = noise
    segment.write_bytes(data)
    reader = Reader()
    workloads = reader.workloads()
    segment.write_bytes(whole)
    assert len(workloads) + reader.dropped["corrupt_segment"] == 1
    assert bool(parse_scrape(scrape_of(workloads))) == bool(workloads)
