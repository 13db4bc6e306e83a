"""The endurance commands' checks can fail."""

from benchmarks.endurance import churn, kills


def test_a_leak_does_not_pass_for_level():
    record = [(60 + second / 10, 15 + second // 10, 100, 900) for second in range(600)]
    assert [figure.holds for figure in churn.levelled(record)] == [False, False, True, True]


def test_one_update_lost_or_repeated_is_noticed():
    writers = kills.Writers(None, 1)
    writers.count, writers.done[0], writers.begun[0] = 1, 10, 11
    scrape = 'torch_vital_work_own_total{{writer="0"}} {0}\ntorch_vital_work_all_count{{}} {0}\n'
    assert [writers.miscounted(scrape.format(n)) for n in (9, 10, 11, 12)] == [2, 0, 0, 2]
