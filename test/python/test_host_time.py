"""bench.host_time: its calls, its arithmetic and its refusals."""

import pytest

from bench import host_time
from kiln_kernels import _checks


def test_every_call_that_it_times_is_remembered(device, monkeypatch):
    cases = host_time.cases(device).values()
    for case in cases:
        case.kiln()
    monkeypatch.setattr(_checks, "check_dense", lambda name, _: pytest.fail(f"checked {name}"))
    for case in cases:
        case.kiln()


def test_the_median_leaves_out_waiting_and_warming_up(monkeypatch):
    now = [0.0]

    def taking(*microseconds):
        """A function that takes so long in each round."""
        times = (each for each in microseconds for _ in range(host_time.CALLS))
        return lambda: now.append(now[-1] + next(times) / 1e6)

    monkeypatch.setattr(host_time.time, "perf_counter", lambda: now[-1])
    case = host_time.Case(taking(900, 30, 500, 20), taking(900, 10, 12, 14))
    times = host_time.measure(case, 3, wait=lambda: now.append(now[-1] + 1))
    assert host_time.table({"call": times}).endswith("| call | 30.0 | 12.0 | 2.50 |")


@pytest.mark.emulator
@pytest.mark.parametrize(("argv", "message"), [([], "needs a GPU"), (["--rounds=0"], "--rounds: ")])
def test_refusals(capsys, argv, message):
    with pytest.raises(SystemExit):
        host_time.main(argv)
    assert message in capsys.readouterr().err
