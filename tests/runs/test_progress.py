"""A slow run says how far it has come, and how long the rest may take."""

import re

import pytest

from torchvet.plugin.progress import Progress

LINE = re.compile(r"^(\d+) of (\d+) checks are done after \d+ s\. The rest may take about \d+ s\.$", re.MULTILINE)
CHECKS = """
import time, pytest

@pytest.mark.parametrize("number", range(6))
def test_slow(number):
    time.sleep(0.1)
"""


class Run:
    """A run on a clock that only its checks advance."""

    def __init__(self, *plan):
        self.now, self.lines = 0.0, []
        self.progress = Progress(self.lines.append, lambda: self.now)
        for count, *kind in plan:
            for _ in range(count):
                self.progress.expect(*kind)

    def finish(self, count, seconds, *kind):
        for _ in range(count):
            self.now += seconds
            self.progress.finish(*kind)


def test_a_fast_run_prints_nothing():
    run = Run((100, "acme", "tensors", 1))
    run.finish(100, 0.25, "acme", "tensors", 1)
    assert run.lines == []


def test_a_slow_run_prints_a_line_every_half_minute_and_none_at_its_end():
    run = Run((12, "acme", "tensors", 1))
    run.finish(12, 10, "acme", "tensors", 1)
    assert run.lines == [
        "3 of 12 checks are done after 30 s. The rest may take about 2 min.",
        "6 of 12 checks are done after 60 s. The rest may take about 60 s.",
        "9 of 12 checks are done after 2 min. The rest may take about 30 s.",
    ]


def test_results_of_an_earlier_run_count_as_done_and_not_as_fast():
    run = Run((200, "acme", "tensors", 1))
    for _ in range(1000):
        run.progress.recall()
    run.finish(1, 60, "acme", "tensors", 1)
    assert run.lines == ["1,001 of 1,200 checks are done after 60 s. The rest may take about 3 h 19 min."]


def test_a_few_slow_checks_do_not_stand_for_thousands_of_another_area():
    run = Run((20, "acme", "leaks", 1), (3000, "acme", "operators", 1))
    run.finish(20, 30, "acme", "leaks", 1)
    run.finish(1000, 0.1, "acme", "operators", 1)
    assert run.progress.seconds_left() == pytest.approx(200, rel=0.1)


def test_checks_that_run_alone_are_not_taken_to_share_the_workers():
    run = Run((100, "acme", "tensors", 4), (50, "acme", "tensors", 1))
    run.finish(60, 1, "acme", "tensors", 4)
    assert run.progress.seconds_left() == pytest.approx(40 * 1 + 50 * 4)


def test_each_backend_has_its_own_speed():
    run = Run((50, "fast", "tensors", 1), (50, "slow", "tensors", 1))
    run.finish(50, 0.01, "fast", "tensors", 1)
    run.finish(10, 2, "slow", "tensors", 1)
    assert run.progress.seconds_left() == pytest.approx(80)


@pytest.mark.parametrize("options", [[], ["-q", "--vet-jobs=2"]], ids=["plain", "quiet-jobs"])
def test_the_lines_reach_a_log_whole(project, options):
    project.write("conftest.py", "from torchvet.plugin import progress", "progress.INTERVAL = 0")
    run = project.vet("cpu", project.write("test_slow.py", CHECKS), *options)
    assert run.status == 0, run.output
    assert LINE.findall(run.output) == [(str(done), "6") for done in range(1, 6)], run.output
