import pytest

import vitalsd
from tests.support.programs import run_program
from tests.support.reading import Reader


@pytest.mark.parametrize("value", ["", "0", "false", "FaLsE", "No", "OFF"])
def test_these_values_are_off(monkeypatch, value):
    monkeypatch.setenv("TORCH_VITAL", value)
    assert not vitalsd.vitals_enabled()


@pytest.mark.parametrize("value", ["1", "on", "00", "offf", " "])
def test_anything_else_is_on(monkeypatch, value):
    monkeypatch.setenv("TORCH_VITAL", value)
    assert vitalsd.vitals_enabled()


def test_while_off_nothing_is_stored_formatted_printed_or_created(segment_dir):
    code = """
        class Untouchable:
            def __str__(self): os._exit(7)
            __float__ = __repr__ = __str__
        before, x = dict(os.environ), Untouchable()
        with vitalsd.vital("T") as v, v.timer("t"), vitalsd.phase("p"):
            (v.attr("a") << x).set(x)
            v.counter("c").labels(k=x).inc(x)
            v.gauge("g").set(x)
            v.histogram("h").observe(x)
            vitalsd.step()
        assert vitalsd.set_vital("T", "s", x) is False
        assert os.environ == before
        os.environ["TORCH_VITAL"] = "1"
        assert vitalsd.read_vitals() == ""
    """
    done = run_program(code, TORCH_VITAL=None)
    assert (done.stdout, done.stderr, list(segment_dir.iterdir())) == ("", "", [])


def test_switching_takes_effect_at_the_next_call():
    code = """
        v = vitalsd.vital("T")
        text, counter, timer = v.attr("a"), v.counter("c").labels(k="v"), v.timer("t")
        for i, gate in enumerate(["0", "1", "off", "1", ""]):
            os.environ["TORCH_VITAL"] = gate
            with timer:
                text << i
                counter.inc(10**i)
            assert vitalsd.set_vital("T", "s", i) is (gate == "1") is bool(vitalsd.read_vitals())
    """
    assert run_program(code, TORCH_VITAL=None).stdout == ""
    values = Reader().values()
    assert sum(values.pop("T.t")[:-1]) == 2
    assert values == {"T.a": "13", "T.c v": 1010, "T.s": "3"}
