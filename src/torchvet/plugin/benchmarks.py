"""`pytest --backend B --benchmark-only`: the bench's rungs as tests of pytest-benchmark.

The timing is done by supervised workers, as for `torchvet bench`. Each test then plays one side's rounds back
to the `benchmark` fixture, through a timer of its own.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from torchvet.bench import run
from torchvet.bench.measurement import BenchRunner
from torchvet.bench.plan import Ladder, Plan
from torchvet.bench.run import checked_ladders
from torchvet.bench.size_sweep import workload_label
from torchvet.errors import TorchvetError
from torchvet.plugin.collection import ExtraNodes
from torchvet.plugin.relay import say
from torchvet.report import sentences
from torchvet.report.speed_table import speed_table
from torchvet.results.records import BenchRecord
from torchvet.results.vocabulary import CALLS
from torchvet.results.writer import ResultsWriter, require_results_path
from torchvet.worker.discovery import expand
from torchvet.worker.limits import Limits

_NODE = "benchmarks"
_SHOWN = {"verdict", "speedup", "speedup_low", "speedup_high", "cold_start", "payback_steps", "peak_memory"}
_SHOWN |= {"fallbacks", "cpu_threads", "cpu_dtype", "device_dtype", "rate", "unit"}


class _Case(NamedTuple):
    runner: BenchRunner
    ladder: Ladder
    size: int | None
    # "device" or "cpu".
    side: str


class _Playback:
    def __init__(self) -> None:
        self.now = 0.0
        self.times: list[float] = []

    def timer(self) -> float:
        return self.now

    def step(self) -> None:
        self.times.append(self.times.pop(0))
        self.now += self.times[-1]


class BenchmarkRun:
    def __init__(self, config: pytest.Config) -> None:
        option = config.option
        self._config = config
        self._say = partial(say, config)
        self._limits = Limits.of(option.vet_timeout, option.vet_startup_timeout, option.vet_max_memory)
        self._plan = Plan.of(
            workloads=option.vet_workload or (),
            modes=option.vet_mode or (),
            precisions=option.vet_precision or (),
            sizes=option.vet_sizes,
            budget=option.vet_budget,
            full=option.vet_full,
        )
        self._out = Path(option.vet_out) if option.vet_out else None
        if self._out:
            require_results_path(self._out)
        self._runners: list[BenchRunner] = []
        self._ladders: list[Ladder] = []
        self._cases: dict[pytest.Item, _Case] = {}
        self._records: dict[BenchRunner, list[BenchRecord]] = {}
        self._writer: ResultsWriter | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> bool:
        named = self._config.option.vet_backend
        try:
            self._runners = run.rivals(expand(named, self._limits, self._say), named, self._limits)
            self._ladders = checked_ladders(self._plan, self._limits)
        except TorchvetError as error:
            raise pytest.UsageError(str(error)) from None
        node = _Benchmarks.from_parent(session, path=Path(__file__), name=_NODE, nodeid=_NODE)
        node.run = self
        self._config.pluginmanager.register(ExtraNodes([node]))
        session.perform_collect([])
        return True

    def items(self, parent: pytest.Collector) -> Iterator[pytest.Item]:
        for runner in self._runners:
            backend = runner.record
            if not backend.available:
                name = f"backend_is_available[{backend.backend}]"
                yield pytest.Function.from_parent(
                    parent, name=name, callobj=_failing(sentences.unavailability(backend))
                )
                continue
            for ladder in run.supported(self._ladders, backend):
                for size in ladder.sizes if ladder.workload != CALLS else ():
                    yield from (self._item(parent, _Case(runner, ladder, size, side)) for side in ("device", "cpu"))

    def _item(self, parent: pytest.Collector, case: _Case) -> pytest.Item:
        playback = _Playback()

        def speed(benchmark: Any) -> None:
            record = self._record(case)
            playback.times = list(getattr(record, f"{case.side}_times"))
            caveats = case.runner.record.model_dump(include={"simulated", "emulation"})
            benchmark.extra_info.update(record.model_dump(include=_SHOWN), **caveats)
            benchmark.pedantic(playback.step, rounds=len(playback.times))

        ladder, backend = case.ladder, case.runner.record
        rung = f"{workload_label(ladder.workload)}-{ladder.mode}-{ladder.precision}-{case.size or 1}"
        item = pytest.Function.from_parent(parent, name=f"speed[{backend.backend}-{rung}-{case.side}]", callobj=speed)
        item.add_marker(pytest.mark.benchmark(group=f"{sentences.title(backend)} {rung}", timer=playback.timer))
        self._cases[item] = case
        return item

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._cases = {item: self._cases[item] for item in session.items if item in self._cases}

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> None:
        """All timing comes first, so that the processes can share the rungs and their progress shows."""
        if self._config.option.collectonly:
            return
        if self._out:
            self._writer = run.open_results(self._out, self._runners, self._plan, self._say)
        for runner in self._runners:
            selected = {(case.ladder, case.size) for case in self._cases.values() if case.runner is runner}
            # The timed calls are no tests. They serve the results file, and say which real models fit the budget.
            if any(self._writer or ladder.is_real for ladder, _ in selected):
                selected |= {(one, None) for one in self._ladders if one.workload == CALLS}
            ladders = [one._replace(sizes=tuple(n for n in one.sizes if (one, n) in selected)) for one in self._ladders]
            self._records[runner] = []
            if selected:
                for record in run.bench_backend(runner, [one for one in ladders if one.sizes], self._plan, self._say):
                    self._records[runner].append(record)
                    if self._writer:
                        self._writer.write(record)

    def _record(self, case: _Case) -> BenchRecord:
        key = (workload_label(case.ladder.workload), case.ladder.mode, case.ladder.precision)
        rungs = [one for one in self._records[case.runner] if (one.workload, one.mode, one.precision) == key]
        record = next((one for one in rungs if one.size == (case.size or 1)), None)
        if record is None:
            pytest.skip(
                f"stopped before this size: {sentences.STOPS[(rungs[-1].stopped or 'top') if rungs else 'budget']}"
            )
        if case.side == "device" and run.went_wrong(record, ladder_has_figures=record is not rungs[0]):
            pytest.fail(f"{record.verdict}: {record.message}", pytrace=False)
        if record.failure:
            pytest.skip(sentences.speed(record))
        return record

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if session.exitstatus == 0 and not (self._config.option.collectonly or any(self._records.values())):
            session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED
        if self._writer:
            self._writer.close(None if session.exitstatus == pytest.ExitCode.INTERRUPTED else int(session.exitstatus))

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if tables := [speed_table(runner.record, records) for runner, records in self._records.items() if records]:
            terminalreporter.section("torchvet")
            terminalreporter.write("".join(tables))


class _Benchmarks(pytest.Module):
    run: BenchmarkRun

    def collect(self) -> Iterator[pytest.Item]:
        return self.run.items(self)


def _failing(message: str) -> Any:
    def fail(benchmark: Any) -> None:  # with the fixture, or --benchmark-only would skip it
        benchmark.disabled = True
        benchmark(pytest.fail, message, pytrace=False)

    return fail
