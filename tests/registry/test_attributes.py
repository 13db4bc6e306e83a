import math

import pytest

import vitalsd
from tests.support.programs import run_program
from tests.support.reading import Reader
from vitalsd.registry import layout


@pytest.mark.parametrize(
    "name", ["", "a b", "a\tb", "a\u00a0b", "a\x00", "\ud800", "x" * 201, 3, []]
)
def test_a_bad_name_is_refused_with_the_gate_off(name):
    with pytest.raises(ValueError, match=r"cannot name|longer than"):
        vitalsd.vital(name)
    with pytest.raises(ValueError, match=r"cannot name|longer than"):
        vitalsd.vital("Names").gauge(name)


def test_only_an_attribute_may_have_a_dot():
    assert vitalsd.vital("Names").attr("a.b") is vitalsd.vital("Names").attr("a.b")
    with pytest.raises(ValueError, match="dot"):
        vitalsd.vital("a.b")


@pytest.mark.parametrize("label", ["rank", "workload", "job", "le", "__name__", "a-b", "é", "1a"])
def test_a_label_that_would_break_the_scrape_is_refused(label):
    with pytest.raises(ValueError, match="label"):
        vitalsd.vital("Names").counter("c").labels(**{label: "x"})


@pytest.mark.parametrize("buckets", [(2, 1), (1, 1), (math.nan,), (-math.inf, 0), range(200)])
def test_bad_buckets_are_refused(buckets):
    with pytest.raises(ValueError, match="buckets"):
        vitalsd.vital("Names").histogram("bad", buckets)


def test_an_attribute_keeps_its_kind_and_buckets():
    vital = vitalsd.vital("Kinds")
    assert vital.histogram("h", (1, 2, math.inf)) is vital.histogram("h")
    with pytest.raises(ValueError, match=r"Kinds\.h is a histogram, not a timer"):
        vital.timer("h")
    with pytest.raises(ValueError, match="has the buckets"):
        vital.histogram("h", (1, 3))


def test_set_vital_answers_false_where_others_raise():
    run_program("""
        vitalsd.vital("T").counter("c")
        assert not vitalsd.set_vital("T", "c", 1) and not vitalsd.set_vital("a b", "c", 1)
    """)
    assert Reader().workloads() == ()


def test_values_that_make_no_sense_are_dropped_and_counted():
    run_program("""
        class Hostile:
            def __str__(self): raise RuntimeError
        v = vitalsd.vital("T")
        v.counter("c").inc(2); v.gauge("g").set(5); v.histogram("h", [1]).observe(1)
        for bad in (-1, float("nan"), None, "many", 10**400):
            v.counter("c").inc(bad)
        for bad in (None, 1j, 10**400):
            v.gauge("g").set(bad)
        for bad in (float("nan"), [], 10**400):
            v.histogram("h").observe(bad)
        v.attr("a") << Hostile()
        v.gauge("never").set(None)
    """)
    reader = Reader()
    assert reader.values() == {"T.c": 2, "T.g": 5, "T.h": (1, 0, 1)}
    assert reader.dropped == {"bad_value": 13}


def test_labels_name_one_series_however_they_are_given():
    run_program("""
        c = vitalsd.vital("T").counter("c")
        c.labels(a=1, b="x").inc(); c.labels(b="x").labels(a="1").inc()
        c.labels(a=True).inc(); c.labels(a=1).inc(); c.labels(a=[1]).inc()
        c.inc(); c.labels(a="").inc()
    """)
    assert Reader().values() == {"T.c 1 x": 2, "T.c True": 1, "T.c 1": 1, "T.c [1]": 1, "T.c": 2}


def test_text_keeps_its_newest_part_in_whole_characters():
    run_program("""
        a = vitalsd.vital("T").attr("a")
        for _ in range(2000):
            a << "€"
        a << "end"
    """)
    reader = Reader()
    assert reader.values()["T.a"] == "€" * ((layout.MAX_TEXT_BYTES - 3) // 3) + "end"
    assert reader.dropped["text_limit"] > 0


def test_series_past_the_limit_are_dropped_and_the_others_go_on():
    run_program(f"""
        c = vitalsd.vital("T").counter("c")
        for i in range({layout.MAX_SERIES + 50}):
            c.labels(i=i).inc()
        c.labels(i=0).inc()
        assert not vitalsd.set_vital("T", "late", 1)
    """)
    reader = Reader()
    values = reader.values()
    assert (len(values), values["T.c 0"]) == (layout.MAX_SERIES, 2)
    assert reader.dropped == {"series_limit": 51}


def test_one_timer_serves_nested_blocks_tasks_and_decorated_functions():
    run_program("""
        import asyncio, time
        v = vitalsd.vital("T")
        with v.timer("nested", [0.05]):
            time.sleep(0.06)
            with v.timer("nested"):
                pass

        @v.timer("task", [0.05])
        async def task():
            await asyncio.sleep(0.06)
            return 1
        async def main():
            assert await asyncio.gather(task(), task()) == [1, 1]
        asyncio.run(main())

        @v.timer("failing", [60])
        def failing():
            raise KeyError
        try:
            failing()
        except KeyError:
            assert failing.__name__ == "failing"
    """)
    values = Reader().values()
    assert sum(values["T.nested"][:2]) == 2
    assert values["T.nested"][1] >= 1
    assert (values["T.task"][:2], values["T.failing"][:2]) == ((0, 2), (1, 0))


def test_a_copied_or_pickled_handle_records_into_the_same_series():
    run_program("""
        import copy, pickle
        train = vitalsd.vital("T")
        handles = [train, train.counter("c").labels(k="v"), train.histogram("h", buckets=(1,))]
        for clone in (list, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))):
            vital, counter, histogram = clone(handles)
            assert vital is train
            counter.inc()
            histogram.observe(2)
    """)
    assert Reader().values() == {"T.c v": 3, "T.h": (0, 3, 6)}
