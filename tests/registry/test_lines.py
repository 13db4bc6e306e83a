import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

from tests.support import needs
from tests.support.programs import ROOT, environment, run_program
from tests.support.reading import Reader
from vitalsd.registry.values import as_text


def test_closing_prints_what_pytorchs_vitals_printed():
    done = run_program("""
        import numpy as np
        with vitalsd.vital("Testing") as testing:
            for i, value in enumerate([1, "1", 1.0, np.float32(1), np.ones((1, 1))]):
                testing.attr(f"Attribute{i}") << value
        print("closed", repr(vitalsd.read_vitals()))
    """)
    assert done.stdout.splitlines() == [
        *(f"[TORCH_VITAL] Testing.Attribute{i}\t\t 1" for i in range(4)),
        "[TORCH_VITAL] Testing.Attribute4\t\t 1 [float64, shape (1, 1)]",
        "closed ''",
    ]


def test_appends_join_whether_chained_or_not():
    done = run_program("""
        v = vitalsd.vital("T")
        v.attr("chained") << 1 << " of " << 2
        v.attr("apart") << 1
        v.attr("apart") << " of "
        v.attr("apart").append(2)
    """)
    assert done.stdout == "[TORCH_VITAL] T.chained\t\t 1 of 2\n[TORCH_VITAL] T.apart\t\t 1 of 2\n"


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (True, "1"),
        (3.14159265, "3.14159"),
        (1234567.0, "1.23457e+06"),
        (1234567, "1234567"),
        (float("nan"), "nan"),
        (1 - 2.5j, "(1,-2.5)"),
        (b"caf\xc3\xa9\xff", "café\\xff"),
        (None, "None"),
        (np.float32(0.1), "0.1"),
        (np.longdouble(1) / 3, "0.333333"),
        (ml_dtypes.bfloat16(1.5), "1.5"),
        (np.array(2.0), "2 [float64, shape ()]"),
        (np.zeros((0, 3)), "[float64, shape (0, 3)]"),
        (np.arange(8).reshape(2, 4).T, "0 4 1 5 2 6 ... [int64, shape (4, 2)]"),
        (np.broadcast_to(1.0, (2**20, 2**20)), f"1 1 1 1 1 1 ... [float64, shape {(2**20,) * 2}]"),
    ],
)
def test_values_print_as_a_stream_prints_them(value, text):
    assert as_text(value) == text


def test_every_kind_has_its_line():
    done = run_program(r"""
        v = vitalsd.vital("T")
        v.counter("rows").labels(split="val", n=2).inc(12345678)
        v.gauge("train/loss").set(2.3456789)
        v.histogram("h", buckets=(1, 8)).observe(12)
        v.attr("note").set("old").set("a\nb\x1b[0m")
    """)
    assert done.stdout.splitlines() == [
        "[TORCH_VITAL] T.rows{n=2,split=val}\t\t 12345678",
        "[TORCH_VITAL] T.train/loss\t\t 2.34568",
        "[TORCH_VITAL] T.h\t\t count=1 sum=12",
        "[TORCH_VITAL] T.note\t\t a\\nb\\x1b[0m",
    ]


def test_a_reopened_vital_starts_empty_while_the_daemons_total_goes_on():
    done = run_program("""
        n = vitalsd.vital("T").counter("n")
        for word in ("x" * 200, "b"):
            with vitalsd.vital("T") as v:
                n.inc(2)
                v.attr("word") << word
    """)
    assert [line.split()[-1] for line in done.stdout.splitlines()] == ["2", "x" * 200, "2", "b"]
    assert Reader().values() == {"T.n": 4, "T.word": "b"}


def test_our_own_vitals_are_read_but_never_printed():
    done = run_program("""
        vitalsd.vital("Step").gauge("count")  # a user's name cannot clash with ours
        with vitalsd.phase("eval"):
            with vitalsd.phase("checkpoint"):
                assert "Step.phase\\t\\t checkpoint" in vitalsd.read_vitals()
            assert "Step.phase\\t\\t eval" in vitalsd.read_vitals()
        for _ in range(3):
            vitalsd.step()
    """)
    assert done.stdout == ""
    values = Reader().values()
    assert (values["Step.count"], values["Step.phase"]) == (3, "")
    assert sum(values["Step.seconds"][:-1]) == 2


def test_a_notebook_says_so_without_the_hooks():
    run_program("import builtins; builtins.__IPYTHON__ = True; vitalsd.step()")
    assert Reader().values() == {"Step.count": 1, "Process.interactive": 1}


def test_tensors_are_recorded_without_a_warning():
    needs.package("torch")
    done = run_program("""
        import torch, warnings
        warnings.simplefilter("error")
        v, loss = vitalsd.vital("T"), torch.ones(1, 1, requires_grad=True) * 2
        v.gauge("g").set(loss)
        v.attr("a") << loss.bfloat16()
    """)
    assert done.stdout.splitlines() == [
        "[TORCH_VITAL] T.g\t\t 2",
        "[TORCH_VITAL] T.a\t\t 2 [torch.bfloat16, shape (1, 1)]",
    ]


def test_an_ascii_stream_gets_escapes():
    done = run_program("vitalsd.set_vital('T', 'a', 'caf\\xe9')", PYTHONIOENCODING="ascii")
    assert done.stdout == "[TORCH_VITAL] T.a\t\t caf\\xe9\n"


def test_a_broken_pipe_leaves_the_exit_status_alone():
    code = "import sys, vitalsd; vitalsd.set_vital('T', 'a', 1); sys.stdin.read()"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    env = environment(TORCH_VITAL=1, PYTHONUNBUFFERED=None)
    with subprocess.Popen([sys.executable, "-c", code], env=env, **pipes) as process:
        process.stdout.close()
        process.stdin.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_the_registry_runs_on_python_3_10_with_the_standard_library_alone():
    python = needs.oldest_python()
    code = """
        with vitalsd.vital("T").timer("t"):
            vitalsd.set_vital("T", "version", "%d.%d" % sys.version_info[:2])
        assert not {"typing", "json", "re", "threading"} & sys.modules.keys()
    """
    run_program(code, python=python, PYTHONPATH=ROOT)
    assert Reader().values()["T.version"] == "3.10"
