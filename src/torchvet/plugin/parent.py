"""The parent's half of a run: it stands in for the workers' checks, and has them run and recorded."""

from __future__ import annotations

import gc
import sys
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from torchvet.backend.registry import Spec
from torchvet.errors import TorchvetError
from torchvet.plugin import relay
from torchvet.plugin.cases import Expansion
from torchvet.plugin.collection import ExtraNodes, RemoteCheck, describe, register_markers, remote_files, suite_modules
from torchvet.plugin.local import LocalCases, LocalRunner
from torchvet.plugin.progress import Progress, kind_of
from torchvet.plugin.settings import Settings
from torchvet.plugin.stages import provisional_verdict, stages
from torchvet.results.records import CheckRecord
from torchvet.results.text import printable
from torchvet.results.vocabulary import OUTCOMES, WENT_WRONG
from torchvet.results.writer import require_writable
from torchvet.runner.check_runner import CheckRunner, Interrupted, check_seed
from torchvet.runner.messages import NOT_ASKED_TO_FILL, Check, Verdict
from torchvet.runner.pool import CheckLane, Pool, phases
from torchvet.runner.recorder import RunRecorder
from torchvet.runner.scheduler import STOPPED_EARLY, Ended, LaneLost, Scheduler
from torchvet.runner.targets import SUITE
from torchvet.worker.discovery import expand

if TYPE_CHECKING:
    from _pytest.terminal import TerminalReporter

# Checks of one backend. Each rerun costs a new worker, and a build that breaks thousands is not flaky.
MOST_RERUN = 100


class ConformanceRun:
    def __init__(self, config: pytest.Config) -> None:
        option = config.option
        self._config = config
        self._say = partial(relay.say, config)
        self._settings = Settings.of(config)
        self._recorder = RunRecorder(
            self._settings.out,
            option.vet_resume,
            self._settings.baseline,
            option.vet_update_baseline,
            option.vet_update_for or [],
        )
        if junit := getattr(option, "xmlpath", None):
            require_writable(Path(junit).expanduser())
        self._pools: list[Pool] = []
        # The checks that each lane has run.
        self._counts = Counter[CheckLane]()
        self._checks: dict[pytest.Item, tuple[Pool, Check]] = {}
        # Templates and cases that exist, but were left out before they became items.
        self._uncollected: list[tuple[Pool, Check]] = []
        self._local_cases = LocalCases(lambda templates: self._expand(self._pools[0], templates, None))
        self._other_shards: list[pytest.Item] = []
        # Why the rest of a backend's checks were not run.
        self._gave_up: dict[str, str] = {}
        self._unexpected: Counter[Pool] = Counter()
        self._finished = False
        register_markers(config)
        config.add_cleanup(self._kill_workers)

    # Collection

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> bool:
        try:
            self._collect(session)
        except TorchvetError as error:
            raise pytest.UsageError(str(error)) from None
        return True

    def _collect(self, session: pytest.Session) -> None:
        settings = self._settings
        specs = expand(settings.backends, settings.limits, self._say)
        (self._collect_supervised if settings.isolated else self._collect_here)(session, specs)

    def _collect_supervised(self, session: pytest.Session, specs: list[Spec]) -> None:
        settings = self._settings
        echo = (lambda text: print(text, end="", file=sys.stderr)) if settings.shows_output else None
        arguments = (settings.limits, settings.targets, self._config.rootpath, settings.seed, echo)
        listed = {}
        for spec in specs:
            first = CheckRunner(spec, *arguments)
            self._config.add_cleanup(first.worker.kill)
            pool = Pool(spec, [first])
            listed[pool] = pool.checks()
            if len(specs) > 1:
                first.worker.kill()  # only one worker at a time may hold a device
            pool.lanes += [CheckRunner(spec, *arguments, first.record) for _ in range(1, settings.jobs)]
            self._admit(pool)
        self._collect_pools(session, listed)

    def _collect_pools(self, session: pytest.Session, listed: Mapping[Pool, Sequence[Check]]) -> None:
        files, names = [], Counter[str]()
        for pool in self._pools:
            names[name := pool.record.backend] += 1
            label = None if len(self._pools) == 1 else name if names[name] == 1 else f"{name}#{names[name]}"
            files += remote_files(session, pool, self._expand(pool, listed[pool], label), label)
            if label:
                pool.lanes[0].close()
        self._config.pluginmanager.register(ExtraNodes(files))
        session.perform_collect([])

    def _expand(self, pool: Pool, checks: Sequence[Check], label: str | None) -> list[Check]:
        expansion = Expansion(checks, pool.entries, self._settings, label)
        self._uncollected += [(pool, check) for check in expansion.uncollected]
        return expansion.to_collect

    def _collect_here(self, session: pytest.Session, specs: list[Spec]) -> None:
        if len(specs) > 1:
            raise TorchvetError("without isolation only one backend can be checked: a process holds only one")
        runner = LocalRunner(self._config, specs[0], self._settings.limits, self._settings.seed)
        self._admit(Pool(specs[0], [runner]))
        targets = self._settings.targets
        self._config.option.importmode = "importlib"
        if runner.record.available and targets.uses_suite:
            self._config.pluginmanager.register(ExtraNodes(suite_modules(session)))
            self._config.pluginmanager.register(self._local_cases)
        session.perform_collect(targets.own_paths if runner.record.available else [])
        runner.items = {check.id: item for item, (_, check) in self._checks.items()}

    def _admit(self, pool: Pool) -> None:
        record = pool.record
        for other in self._pools:
            if other.record.adapter == record.adapter and other.spec.source != pool.spec.source:
                raise TorchvetError(f"{other.spec} and {pool.spec} are both named {record.adapter!r}")
        if record.device not in self._recorder.devices:  # it may be named twice, as by `xla` and `xla:0`
            self._pools.append(pool)
            for lane in pool.lanes:
                lane.record.demonstration = self._is_excused(pool) and record.adapter != "cpu"
            self._recorder.admit(pool)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        for item in items:
            remote = isinstance(item, RemoteCheck) and (item.pool, item.check)
            self._checks[item] = remote or (self._pools[0], self._local_cases.checks.get(item) or describe(item))
        known = [(self._checks[item][1], item.nodeid) for item in items]
        known += [(check, check.nodeid) for _, check in self._uncollected]
        if known and not any(pool.problems for pool in self._pools):
            self._settings.targets.require_matches(known)
        self._keep(items, lambda item: self._settings.selects(self._checks[item][1], item.nodeid))
        yield  # to `-k` and `-m`
        if shard := self._settings.shard:
            self._other_shards = self._keep(items, lambda item: shard.holds(self._checks[item][1]))

    def _keep(self, items: list[pytest.Item], is_wanted: Callable[[pytest.Item], bool]) -> list[pytest.Item]:
        """Deselect the others, and return them."""
        wanted = {item: is_wanted(item) for item in items}
        if unwanted := [item for item in items if not wanted[item]]:
            self._config.hook.pytest_deselected(items=unwanted)
            items[:] = [item for item in items if wanted[item]]
        return unwanted

    def pytest_report_collectionfinish(self) -> list[str]:
        from torchvet.report.sentences import introduce

        return [introduce(pool.record) for pool in self._pools if pool.record.available]

    # Running

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        try:
            if not self._config.option.collectonly:
                self._run_checks(session)
            for name, backend, message in self._objections():
                session.testscollected += 1
                self._config.hook.pytest_runtest_logstart(nodeid=SUITE, location=(SUITE, 0, name))
                relay.relay_objection(self._config, name, backend, message)
        except TorchvetError as error:
            raise pytest.UsageError(str(error)) from None
        except KeyboardInterrupt as interrupt:  # pytest would point to the parent's own stack, where it only waits
            raise session.Interrupted("Ctrl-C") from interrupt
        self._finished = True
        if session.shouldfail:
            raise session.Failed(session.shouldfail)
        if session.shouldstop:
            raise session.Interrupted(session.shouldstop)
        return True

    def _open_results(self, session: pytest.Session) -> list[tuple[pytest.Item, Pool, Check]]:
        # Other plugins may reorder checks, but those of one backend stay together.
        items = sorted(session.items, key=lambda item: self._pools.index(self._checks[item][0]))
        plan = [(item, *self._checks[item]) for item in items]
        options = self._settings.recorded(list(dict.fromkeys(pool.spec for pool in self._pools)))
        elsewhere = [(pool.record, check) for pool, check in map(self._checks.__getitem__, self._other_shards)]
        self._recorder.open(options, [(pool.record, check) for _, pool, check in plan], elsewhere, self._say)
        gc.freeze()  # or the collector walks every check, again and again
        return plan

    def _run_checks(self, session: pytest.Session) -> None:
        items: dict[tuple[Pool, str], pytest.Item] = {}
        work: dict[Pool, list[Check]] = {pool: [] for pool in self._pools if pool.record.available}
        progress = Progress(partial(relay.interject, self._config))
        for item, pool, check in self._open_results(session):
            if earlier := self._recorder.recall(pool.record, check):
                progress.recall()
                self._announce(item, check)
                self._relay(item, pool, check, earlier)
                for runner in pool.lanes if earlier.outcome == "pass" else ():
                    if isinstance(runner, CheckRunner):
                        runner.last_passed = check
            else:
                items[pool, check.id] = item
                work[pool].append(check)
        is_fleet = self._config.option.vet_ray is not None
        is_serial = self._settings.jobs == 1 and not is_fleet
        lanes = [lane for pool in work for lane in pool.lanes]

        def perform(at_once: int, pool: Pool, lane: CheckLane, check: Check) -> list[Verdict]:
            if is_serial:  # so that a check that hangs can be seen
                self._announce(items[pool, check.id], check)
            if "fills_memory" in check.markers and not self._settings.fills_memory:
                return [Verdict("skip", NOT_ASKED_TO_FILL)]
            reruns = self._settings.reruns if self._unexpected[pool] < MOST_RERUN else 0
            rerun_on = [one for one in OUTCOMES if reruns and self._recorder.is_unexpected(pool.record, check, one)]
            workers = min(at_once, sum(other.node_id == lane.node_id for other in lanes))
            try:
                verdicts = lane.run(check, workers, reruns, rerun_on)
            except Interrupted as interruption:
                self._enter(items[pool, check.id], Ended(pool, lane, check, interruption.verdicts), is_announced=True)
                raise
            if verdicts[0].outcome == "notrun":
                raise LaneLost(verdicts[0].message)
            return verdicts

        pools = {pool: pool.lanes for pool in work}
        scheduler = Scheduler(pools, self._say, lambda: bool(session.shouldfail or session.shouldstop))
        jobs = len(lanes) if is_fleet else self._settings.jobs
        first, *later = [work] if self._settings.unasked is None else stages(work) or [work]
        parts = list(phases(first, jobs))
        provisional_after = len(parts) if later else 0
        parts += [part for stage in later for part in phases(stage, jobs)]
        for at_once, share in parts:
            for pool, bundles in share.items():
                for check in chain.from_iterable(bundles):
                    progress.expect(pool, kind_of(check), at_once)
        for number, (at_once, share) in enumerate(parts, start=1):
            for ended in scheduler.run(share, partial(perform, at_once), at_once):
                self._enter(items[ended.pool, ended.task.id], ended, is_announced=is_serial and ended.result)
                progress.finish(ended.pool, kind_of(ended.task), at_once)
            if number == provisional_after:
                relay.interject(self._config, "\n".join(provisional_verdict(self._recorder.devices.values())))

    def _enter(self, item: pytest.Item, ended: Ended, *, is_announced: bool) -> None:
        pool, lane, check, verdicts, reason = ended
        seed = check_seed(check, self._settings.seed)
        record = self._recorder.enter(pool.record, lane.record, check, verdicts or [Verdict("notrun", reason)], seed)
        if verdicts:
            self._counts[lane] += 1
            if self._settings.reruns and self._recorder.is_unexpected(pool.record, check, verdicts[0].outcome):
                self._unexpected[pool] += 1
        elif reason == STOPPED_EARLY:
            return
        else:
            self._gave_up[record.backend] = record.message
        if lane.node_id and record.outcome in WENT_WRONG:
            record = record.model_copy(update={"message": f"{record.message}\n\nThis was {lane.place}."})
        if not is_announced:
            self._announce(item, check)
        self._relay(item, pool, check, record)

    def _announce(self, item: pytest.Item, check: Check) -> None:
        self._config.hook.pytest_runtest_logstart(nodeid=item.nodeid, location=check.location(item.name))

    def _relay(self, item: pytest.Item, pool: Pool, check: Check, record: CheckRecord) -> None:
        rerun = self._settings.rerun(pool.spec)
        expected = self._recorder.expectation(record)
        relay.relay_check(item, check, record, expected, rerun, self._settings.out, self._is_excused(pool))

    def _is_excused(self, pool: Pool) -> bool:
        return pool.spec.source in (self._settings.unasked or ())

    def _objections(self) -> Iterator[tuple[str, str, str]]:
        """Each reason, beside the checks' own outcomes, for which the run must not succeed."""
        from torchvet.report.sentences import tier_sentence, unavailability

        for pool in self._pools:
            record, problems = pool.record, pool.problems
            if not record.available:
                yield "backend_is_available", record.backend, unavailability(record)
            if problems:
                yield "checks_are_collected", record.backend, "\n\n".join(problems)
            if record.backend in self._gave_up:
                yield (
                    "all_checks_are_run",
                    record.backend,
                    f"checks were left out: {self._gave_up[record.backend]}",
                )
            if self._config.option.collectonly:
                continue
            if not self._is_excused(pool) and (refused := self._recorder.refused_essentials(record)):
                message = _listing("the backend lacks what ordinary training needs", refused)
                yield "ordinary_training_is_supported", record.backend, message
            if blocked := self._recorder.blocked_by_unreported_defects(record):
                message = _listing("a basic feature is broken, and its own check is not in this run", blocked)
                yield "basic_features_work", record.backend, message
            whole_suite = self._settings.targets.uses_suite and not problems
            known = (*self._checks.values(), *self._uncollected)
            existing = {check.id for owner, check in known if owner is pool} if whole_suite else None
            if missing := self._recorder.settle_baseline(record, existing):
                message = "\n  ".join(["missing: the baseline lists checks that do not exist", *missing])
                yield "baseline_checks_exist", record.backend, message
        if not self._config.option.collectonly:
            for record, tier in self._recorder.unearned(self._settings.required_tiers):
                yield f"tier_{tier.name.replace('-', '_')}_is_earned", record.backend, tier_sentence(tier)

    # Reporting

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        return relay.progress_status(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._kill_workers()
        if session.exitstatus == 0 and not (self._config.option.collectonly or self._recorder.anything_executed()):
            session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED
        try:
            if self._recorder.writer:
                self._recorder.writer.close(int(session.exitstatus) if self._finished else None)
        except TorchvetError as error:
            self._say(f"ERROR: {error}")
            session.exitstatus = pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: TerminalReporter, exitstatus: int) -> None:
        if self._config.option.collectonly or exitstatus == pytest.ExitCode.USAGE_ERROR:
            return
        from torchvet.report.terminal import summary

        terminalreporter.section("torchvet")
        if self._settings.unasked is None:  # `torchvet run` ends with a summary of its own
            terminalreporter.write(summary(self._recorder.devices.values(), colour=terminalreporter.hasmarkup))
        for line in self._recorder.defect_changes():
            terminalreporter.line(printable(line))
        if not self._recorder.anything_executed():
            terminalreporter.line("No check was executed, so nothing is known.", red=True)
        for pool, count in self._unexpected.items():
            if count > MOST_RERUN:
                terminalreporter.line(
                    f"{pool.record.backend}: only {MOST_RERUN} of {count} unexpected results were rerun."
                )
        for name in self._recorder.reasons_to_review:
            terminalreporter.line(
                f"Baseline: {printable(name)} has a new outcome or defect and keeps its reason; review it."
            )
        if self._recorder.recalled:
            terminalreporter.line(f"Resumed: {self._recorder.recalled} of these results are from the earlier run.")
        if self._recorder.writer:
            terminalreporter.line(f"Results: {self._recorder.writer.path}")
        for lane in sorted((lane for lane in self._counts if lane.node_id), key=lambda lane: lane.place):
            terminalreporter.line(f"Checks run by {lane.place}: {self._counts[lane]}")

    def _kill_workers(self) -> None:
        for lane in (lane for pool in self._pools for lane in pool.lanes):
            if isinstance(lane, CheckRunner):
                lane.give_up(STOPPED_EARLY)


def _listing(heading: str, checks: Sequence[CheckRecord]) -> str:
    return "\n  ".join([heading, *(f"{check.id}: {check.message.partition(chr(10))[0]}" for check in checks)])
