"""The parent's half of a run: it stands in for the workers' checks, and keeps the books."""

from __future__ import annotations

import gc
import sys
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from torchvet.contract.registry import Spec
from torchvet.errors import TorchvetError
from torchvet.hosting.discovery import expand
from torchvet.plugin import relay
from torchvet.plugin.cases import Expansion
from torchvet.plugin.collection import ExtraNodes, describe, register_markers, suite_modules
from torchvet.plugin.ledger import Ledger
from torchvet.plugin.local import LocalCases, LocalRunner
from torchvet.plugin.messages import Check, Verdict
from torchvet.plugin.nodes import RemoteCheck, remote_files
from torchvet.plugin.runner import Runner, SupervisedRunner, check_seed
from torchvet.plugin.settings import Settings
from torchvet.plugin.targets import SUITE
from torchvet.results.records import CheckRecord
from torchvet.results.text import printable
from torchvet.results.writing import require_writable

if TYPE_CHECKING:
    from _pytest.terminal import TerminalReporter

# Checks of one backend. Each rerun costs a new worker, and a build that breaks thousands is not flaky.
MOST_RERUN = 100


class ConformanceRun:
    ledger_class: type[Ledger] = Ledger

    def __init__(self, config: pytest.Config) -> None:
        option = config.option
        self._config = config
        self._say = partial(relay.say, config)
        self._settings = Settings.of(config)
        self._ledger = self.ledger_class(
            self._settings.out,
            option.vet_resume,
            self._settings.baseline,
            option.vet_update_baseline,
            option.vet_update_for or [],
        )
        if junit := getattr(option, "xmlpath", None):
            require_writable(Path(junit).expanduser())
        self._runners: list[Runner] = []
        self._checks: dict[pytest.Item, tuple[Runner, Check]] = {}
        # Templates and cases that exist, but were left out before they became items.
        self._uncollected: list[tuple[Runner, Check]] = []
        self._local_cases = LocalCases(lambda templates: self._expand(self._runners[0], templates, None))
        self._other_shards: list[pytest.Item] = []
        # Why the rest of a backend's checks were not run.
        self._gave_up: dict[str, str] = {}
        self._unexpected: Counter[Runner] = Counter()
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
        for spec in specs:
            runner = SupervisedRunner(
                spec, settings.limits, settings.targets, self._config.rootpath, settings.seed, echo
            )
            if len(specs) > 1:
                runner.kill()  # only one worker at a time may hold a device
            self._admit(runner)
        files = []
        for admitted in self._runners:
            assert isinstance(admitted, SupervisedRunner)
            label = admitted.record.backend if len(self._runners) > 1 else None
            files += remote_files(session, admitted, self._expand(admitted, admitted.checks, label), label)
            if len(specs) > 1:
                admitted.kill()
        self._config.pluginmanager.register(ExtraNodes(files))
        session.perform_collect([])

    def _expand(self, runner: Runner, checks: Sequence[Check], label: str | None) -> list[Check]:
        expansion = Expansion(checks, runner.entries, self._settings, label)
        self._uncollected += [(runner, check) for check in expansion.uncollected]
        return expansion.to_collect

    def _collect_here(self, session: pytest.Session, specs: list[Spec]) -> None:
        if len(specs) > 1:
            raise TorchvetError("without isolation only one backend can be checked: a process holds only one")
        runner = LocalRunner(self._config, specs[0], self._settings.limits)
        self._admit(runner)
        targets = self._settings.targets
        self._config.option.importmode = "importlib"
        if runner.record.available and targets.uses_suite:
            self._config.pluginmanager.register(ExtraNodes(suite_modules(session)))
            self._config.pluginmanager.register(self._local_cases)
        session.perform_collect(targets.own_paths if runner.record.available else [])

    def _admit(self, runner: Runner) -> None:
        record = runner.record
        for other in self._runners:
            if other.record.adapter == record.adapter and other.spec.source != runner.spec.source:
                raise TorchvetError(f"{other.spec} and {runner.spec} are both named {record.adapter!r}")
        if record.device not in self._ledger.devices:  # it may be named twice, as by `xla` and `xla:0`
            self._runners.append(runner)
            self._ledger.admit(record)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        for item in items:
            remote = isinstance(item, RemoteCheck) and (item.runner, item.check)
            self._checks[item] = remote or (self._runners[0], self._local_cases.checks.get(item) or describe(item))
        known = [(self._checks[item][1], item.nodeid) for item in items]
        known += [(check, check.nodeid) for _, check in self._uncollected]
        if known and not any(self._problems(runner) for runner in self._runners):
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
        from torchvet.report.wording import introduce

        return [introduce(runner.record) for runner in self._runners if runner.record.available]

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
        self._finished = True
        if session.shouldfail:
            raise session.Failed(session.shouldfail)
        if session.shouldstop:
            raise session.Interrupted(session.shouldstop)
        return True

    def _open_books(self, session: pytest.Session) -> list[tuple[pytest.Item, Runner, Check]]:
        # Other plugins may reorder checks, but those of one backend stay together.
        items = sorted(session.items, key=lambda item: self._runners.index(self._checks[item][0]))
        plan = [(item, *self._checks[item]) for item in items]
        options = self._settings.recorded(list(dict.fromkeys(runner.spec for runner in self._runners)))
        elsewhere = [(runner.record, check) for runner, check in map(self._checks.__getitem__, self._other_shards)]
        self._ledger.open(options, [(runner.record, check) for _, runner, check in plan], elsewhere)
        if (writer := self._ledger.writer) and writer.moved_to:
            self._say(f"The earlier {writer.path} is kept as {writer.moved_to.name}.")
        gc.freeze()  # or the collector walks every check, again and again
        return plan

    def _run_checks(self, session: pytest.Session) -> None:
        plan = self._open_books(session)
        for position, (item, runner, check) in enumerate(plan):
            if session.shouldfail or session.shouldstop:
                if not self._ledger.recall(runner.record, check):
                    self._ledger.enter(runner.record, check, [Verdict("notrun", "the run was stopped early")], 0)
                continue
            self._run_check(item, runner, check)
            is_last = position + 1 == len(plan) or plan[position + 1][1] is not runner
            if is_last and isinstance(runner, SupervisedRunner):
                runner.close()

    def _run_check(self, item: pytest.Item, runner: Runner, check: Check) -> None:
        assert isinstance(runner, SupervisedRunner | LocalRunner)
        self._announce(item, check)
        record = self._ledger.recall(runner.record, check)
        if record is None:
            seed = check_seed(check, self._settings.seed)
            verdict = runner.run(check) if isinstance(runner, SupervisedRunner) else runner.run(item, seed)
            record = self._ledger.enter(runner.record, check, self._with_reruns(runner, check, verdict), seed)
            if record.outcome == "notrun":
                self._gave_up[record.backend] = record.message
        elif record.outcome == "pass" and isinstance(runner, SupervisedRunner):
            runner.last_passed = check
        self._relay(item, runner, check, record)

    def _announce(self, item: pytest.Item, check: Check) -> None:
        self._config.hook.pytest_runtest_logstart(nodeid=item.nodeid, location=check.location(item.name))

    def _relay(self, item: pytest.Item, runner: Runner, check: Check, record: CheckRecord) -> None:
        rerun = self._settings.rerun(runner.spec)
        relay.relay_check(item, check, record, self._ledger.expectation(record), rerun, self._settings.out)

    def _with_reruns(self, runner: Runner, check: Check, first: Verdict) -> list[Verdict]:
        reruns = self._settings.reruns
        if (
            reruns
            and isinstance(runner, SupervisedRunner)
            and self._ledger.is_unexpected(runner.record, check, first.outcome)
        ):
            self._unexpected[runner] += 1
            if self._unexpected[runner] <= MOST_RERUN:
                return runner.attempts(check, first, reruns)
        return [first]

    def _objections(self) -> Iterator[tuple[str, str, str]]:
        """Each reason, beside the checks' own outcomes, for which the run must not succeed."""
        from torchvet.report.wording import tier_sentence, unavailability

        for runner in self._runners:
            record, problems = runner.record, self._problems(runner)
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
            if refused := self._ledger.refused_essentials(record):
                message = _listing("the backend lacks what ordinary training needs", refused)
                yield "ordinary_training_is_supported", record.backend, message
            if blocked := self._ledger.blocked_by_unreported_defects(record):
                message = _listing("a basic feature is broken, and its own check is not in this run", blocked)
                yield "basic_features_work", record.backend, message
            whole_suite = self._settings.targets.uses_suite and not problems
            known = (*self._checks.values(), *self._uncollected)
            existing = {check.id for owner, check in known if owner is runner} if whole_suite else None
            if missing := self._ledger.settle_baseline(record, existing):
                message = "\n  ".join(["missing: the baseline lists checks that do not exist", *missing])
                yield "baseline_checks_exist", record.backend, message
        if not self._config.option.collectonly:
            for record, tier in self._ledger.unearned(self._settings.required_tiers):
                yield f"tier_{tier.name.replace('-', '_')}_is_earned", record.backend, tier_sentence(tier)

    def _problems(self, runner: Runner) -> list[str]:
        return runner.problems if isinstance(runner, SupervisedRunner) else []

    # Reporting

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        return relay.progress_status(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._kill_workers()
        if session.exitstatus == 0 and not (self._config.option.collectonly or self._ledger.anything_executed()):
            session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED
        if self._ledger.writer:
            self._ledger.writer.close(int(session.exitstatus) if self._finished else None)

    def pytest_terminal_summary(self, terminalreporter: TerminalReporter, exitstatus: int) -> None:
        if self._config.option.collectonly or exitstatus == pytest.ExitCode.USAGE_ERROR:
            return
        from torchvet.report.terminal import summary

        terminalreporter.section("torchvet")
        terminalreporter.write(summary(self._ledger.devices.values(), colour=terminalreporter.hasmarkup))
        if not self._ledger.anything_executed():
            terminalreporter.line("No check was executed, so nothing is known.", red=True)
        for runner, count in self._unexpected.items():
            if count > MOST_RERUN:
                terminalreporter.line(
                    f"{runner.record.backend}: only {MOST_RERUN} of {count} unexpected results were rerun."
                )
        for name in self._ledger.reasons_to_review:
            terminalreporter.line(f"Baseline: {printable(name)} has a new outcome and keeps its reason; review it.")
        if self._ledger.recalled:
            terminalreporter.line(f"Resumed: {self._ledger.recalled} of these results are from the earlier run.")
        if self._ledger.writer:
            terminalreporter.line(f"Results: {self._ledger.writer.path}")

    def _kill_workers(self) -> None:
        for runner in self._runners:
            if isinstance(runner, SupervisedRunner):
                runner.kill()


def _listing(heading: str, checks: Sequence[CheckRecord]) -> str:
    return "\n  ".join([heading, *(f"{check.id}: {check.message.partition(chr(10))[0]}" for check in checks)])
