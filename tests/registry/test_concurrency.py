import signal

from tests.support.programs import run_program
from tests.support.reading import Reader
from tests.support.waiting import wait_for


def test_threads_lose_nothing_from_the_very_first_update(segment_dir):
    run_program("""
        import threading
        sys.setswitchinterval(1e-6)
        class TensorLike:
            def __float__(self): return sum(1.0 for _ in range(1))
            def __radd__(self, other): return other + float(self)
        start = threading.Barrier(8)
        def work(letter):
            start.wait()
            v = vitalsd.vital("T")
            for i in range(4000):
                v.counter("plain").inc()
                v.counter("tensor").inc(TensorLike())
                v.counter("spread").labels(i=i % 500).inc()
                v.histogram("h", [0]).observe(2)
                if i < 500:
                    v.attr("a") << letter
        threads = [threading.Thread(target=work, args=(letter,)) for letter in "abcdefgh"]
        for t in threads: t.start()
        for t in threads: t.join()
    """)
    values = Reader().values()
    assert sorted(values.pop("T.a")) == sorted("abcdefgh" * 500)
    spread = {f"T.spread {i}": 64 for i in range(500)}
    assert values == {"T.plain": 32000, "T.tensor": 32000, "T.h": (0, 32000, 64000), **spread}
    assert len(list(segment_dir.iterdir())) == 1


def test_a_signal_handler_may_record_at_any_point():
    run_program("""
        import signal
        v, calls = vitalsd.vital("T"), []
        def handler(*_):
            calls.append(1)
            v.counter("both").inc()
            v.counter("new").labels(i=len(calls)).inc()
            v.attr("a") << "h"
            if len(calls) < 1000:
                signal.setitimer(signal.ITIMER_REAL, 0.00007)
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.00007)
        for i in range(3000):
            v.counter("both").inc()
            v.counter("new").labels(i=i).inc()
            v.attr("a") << "m"
        while len(calls) < 1000:
            pass
    """)
    values = Reader().values()
    assert values.pop("T.both") == 4000
    assert sorted(values.pop("T.a")) == ["h"] * 1000 + ["m"] * 3000
    assert sum(values.values()) == 4000


def test_a_forked_child_adds_only_its_own_updates():
    done = run_program("""
        v = vitalsd.vital("T")
        counter, gauge = v.counter("c"), v.gauge("g")
        counter.inc(5); gauge.set(1); v.attr("parent") << "once"
        for _ in range(4):
            if os.fork() == 0:
                for _ in range(20000):
                    counter.inc()
                gauge.set(2)
                sys.exit()
        for _ in range(20000):
            counter.inc()
        for _ in range(4):
            assert os.wait()[1] == 0
    """)
    assert done.stdout.count("T.parent") == 1
    assert Reader().values() == {"T.c": 100005, "T.g": 1, "T.parent": "once"}


def test_a_forked_child_does_not_keep_its_parent_alive(start_program):
    parent = start_program("""
        vitalsd.step()
        if os.fork() == 0:
            pause()
        os.wait()
    """)
    parent.kill()
    assert Reader().workload().state == "vanished"


def test_text_is_whole_whenever_its_writer_is_stopped(start_program):
    writer = start_program("""
        a = vitalsd.vital("T").attr("a").set("a" * 4000)
        print("paused", flush=True)
        while True:
            a.set("b" * 4000).set("c" * 4000).set("a" * 4000)
    """)
    for _ in range(100):
        writer.process.send_signal(signal.SIGSTOP)
        text = wait_for(lambda: Reader().values().get("T.a"), 5)
        assert text == text[0] * 4000
        writer.process.send_signal(signal.SIGCONT)


def test_the_exception_of_a_signal_handler_is_not_taken_for_a_bad_value():
    done = run_program("""
        import signal
        class Preempt:
            def __call__(self, *_):
                raise TimeoutError
        class Tensor:
            shape, dtype = (), "float32"
            def item(self):
                signal.raise_signal(signal.SIGTERM)
        train = vitalsd.vital("T")
        for handler in (Preempt(), Preempt().__call__):
            signal.signal(signal.SIGTERM, handler)
            for record in (train.gauge("g").set, train.attr("a").set):
                try:
                    record(Tensor())
                except TimeoutError:
                    print("preempted")
    """)
    assert done.stdout == "preempted\n" * 4
