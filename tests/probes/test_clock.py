"""A healthy GPU that is slow to start, or simply slow, must not seem to hang."""

import numpy as np
import pytest

from vitalsd.probes.child import throughput
from vitalsd.probes.child.hardware import Cpu
from vitalsd.probes.child.trial import Trial


class Card(Cpu):
    is_gpu = True


def _trial(card, log):
    clock = (lambda: log.append("tick")), (lambda: log.append("stop"))
    return Trial(card, np.random.default_rng(0), 16, *clock)


def test_a_first_launch_is_off_the_clock_and_the_wait_for_its_result_is_on_it():
    card, log = Card(), []
    card.download = lambda array: log.append("wait")
    _trial(card, log).produce(lambda out: log.append("launch"), np.zeros(1))
    assert log == ["stop", "launch", "tick", "wait"]


@pytest.mark.parametrize(("seconds", "products"), [(1e-4, 64), (0.05, 5), (2.0, 1)])
def test_a_slow_card_is_timed_on_fewer_products(seconds, products):
    def timed(work):
        work()
        return seconds

    card = Card()
    card.seconds = timed
    measured = throughput.probe(_trial(card, []))
    assert measured["flops_per_second"] == 2 * 16**3 * products / seconds
