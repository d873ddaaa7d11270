"""The record of a run: the results file, what a resumed run already did, the baseline and the tiers."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import torchvet
from torchvet.analysis import tiers
from torchvet.analysis.assessment import Assessment
from torchvet.analysis.defects import Sighting
from torchvet.analysis.tiers import SILENT
from torchvet.errors import TorchvetError
from torchvet.results.baseline import (
    Baseline,
    Expectation,
    Setting,
    added_fingerprints,
    differs,
    fingerprints_not_in,
    standing,
)
from torchvet.results.cases import case_of
from torchvet.results.paths import anonymous
from torchvet.results.privacy import nameless
from torchvet.results.reader import DeviceResults, merge, read_results
from torchvet.results.records import BackendRecord, CheckRecord, RunRecord, Symptom
from torchvet.results.symptoms import fingerprints
from torchvet.results.text import map_text, printable
from torchvet.results.vocabulary import WENT_WRONG, Outcome
from torchvet.results.writer import ResultsWriter, require_results_path, require_writable
from torchvet.runner.messages import NOT_ASKED_TO_FILL, Check, Verdict
from torchvet.runner.pool import Pool, likeness

Plan = Sequence[tuple[BackendRecord, Check]]
_NAMED_CHECK = re.compile(r"which is broken \(see (\S+)\)")


class RunRecorder:
    def __init__(
        self, out: Path | None, resume: bool, baseline: Path | None, update_baseline: bool, update_for: Sequence[str]
    ) -> None:
        """Reads and tries every file now, so that bad input stops the run before any work."""
        if resume and not out:
            raise TorchvetError("resuming needs the results file: give --vet-out")
        if update_baseline and not baseline:
            raise TorchvetError("updating a baseline needs the baseline file's name")
        if update_for and not update_baseline:
            raise TorchvetError(f"a baseline is updated for this {update_for[0]} only together with --update-baseline")
        self.devices: dict[str | None, DeviceResults] = {}
        self.writer: ResultsWriter | None = None
        self._out = out
        self._baseline_path = baseline
        self._updating = update_baseline
        self._update_for = update_for
        # Checks whose outcome an update changed, under a reason that it kept.
        self.reasons_to_review: list[str] = []
        self._baseline: Baseline | None = None
        self._sections: dict[str | None, dict[str, Expectation]] = {}
        self._earlier: dict[str | None, DeviceResults] = {}
        self._resumes: RunRecord | None = None
        self._pools: list[Pool] = []
        self._fills_memory = False
        self.recalled = 0
        if baseline:
            self._baseline = Baseline() if update_baseline and not baseline.exists() else Baseline.read(baseline)
            if update_baseline:
                require_writable(baseline)
        if out:
            require_results_path(out)
            if resume and out.is_file() and out.stat().st_size:
                runs = read_results(out).runs
                self._resumes = runs[-1].start
                self._earlier = {device.backend.device: device for device in merge(runs)}
        self._earlier_devices = list(self._earlier.values())

    def admit(self, pool: Pool) -> None:
        backend = pool.record
        self._pools.append(pool)
        self.devices[backend.device] = DeviceResults(backend)
        if not backend.available:
            return
        # A fleet's run is resumed on like devices, whichever are there now.
        alike = [one for one in self._earlier_devices if likeness(one.backend) == likeness(backend)]
        if alike and pool.lanes[0].node_id:
            self._earlier[backend.device] = together = DeviceResults(backend)
            for check in sorted((one for device in alike for one in device.checks.values()), key=lambda c: c.attempt):
                together.add(check.model_copy(update={"device": backend.device, "backend": backend.backend}))
        namesakes = [
            device.backend
            for device in self._earlier.values()
            if device.backend.backend == backend.backend and device.checks
        ]
        if namesakes and backend.device not in self._earlier:
            then, now = (f"{record.device_name}, {record.versions}" for record in (namesakes[0], backend))
            raise TorchvetError(
                f"cannot resume {self._out}: its {backend.backend} ran on another machine, device or version "
                f"(then {then}; now {now})"
            )
        if self._baseline is not None:
            Setting.here(backend).pinned(self._update_for)  # raises if one is not known
            section = self._baseline.expectations(backend)
            if section is None and not self._updating:
                known = ", ".join(self._baseline.backends) or "nothing"
                raise TorchvetError(f"baseline {self._baseline_path} covers {known}, not {backend.backend}")
            self._sections[backend.device] = section or {}

    def open(self, options: dict[str, Any], plan: Plan, other_shards: Plan, say: Callable[[str], None]) -> None:
        self._fills_memory = bool(options.get("fill_memory"))
        for backend, check in plan:
            self.devices[backend.device].planned[check.area] += 1
        if earlier := self._resumes:
            then = f"torchvet {earlier.versions.get('torchvet')} and seed {earlier.options.get('seed')}"
            now = f"torchvet {torchvet.__version__} and seed {options['seed']}"
            if earlier.command != "check" or then != now:
                raise TorchvetError(
                    f"cannot resume {self._out}: it holds a {earlier.command} run with {then}, not {now}"
                )
        if self._out:
            self.writer = ResultsWriter(self._out, "check", options, say, earlier.run if earlier else None)
            for pool in self._pools:
                device = self.devices[pool.record.device]
                # All shards, so that a report shows the one that is missing.
                elsewhere = Counter(check.area for backend, check in other_shards if backend is device.backend)
                for record in {lane.record.device: lane.record for lane in pool.lanes}.values():
                    record.planned = dict(device.planned + elsewhere)
                    self.writer.write(record)

    def recall(self, backend: BackendRecord, check: Check) -> CheckRecord | None:
        """The check's result in the run that is being resumed, which then counts in this one."""
        record = self._earlier_record(backend, check)
        if record is None or record.outcome == "notrun" or (self._fills_memory and record.message == NOT_ASKED_TO_FILL):
            return None
        self.recalled += 1
        return self._count(self._judged(record))

    def is_unexpected(self, backend: BackendRecord, check: Check, outcome: Outcome) -> bool:
        expected = self._sections.get(backend.device, {}).get(check.id)
        return outcome != "notrun" and differs(standing(expected, outcome), outcome)

    def enter(
        self, backend: BackendRecord, ran_on: BackendRecord, check: Check, verdicts: Sequence[Verdict], seed: int
    ) -> CheckRecord:
        """Record each attempt, and return the one that stands. It is counted by pool, and written by device."""
        earlier = self._earlier_record(backend, check)
        for attempt, verdict in enumerate(verdicts, start=earlier.attempt + 1 if earlier else 1):
            record = CheckRecord(
                machine=backend.machine,
                device=backend.device,
                backend=backend.backend,
                id=check.id,
                area=check.area,
                outcome=verdict.outcome,
                message=verdict.message and printable(anonymous(verdict.message)),
                promise=check.promise,
                duration=round(verdict.duration, 6),
                seed=seed,
                attempt=attempt,
                attempts=tuple(one.outcome for one in verdicts) if len(verdicts) > 1 else (),
                measured=verdict.measured,
                reproduced=verdict.reproduced,
                reproducer=verdict.reproducer,
                symptoms=tuple(Symptom(**map_text(one, printable)) for one in verdict.symptoms),
                fingerprints=tuple(printable(nameless(one)) for one in verdict.fingerprints),
                right_calls=tuple(verdict.right_calls),
            )
            self._judged(record)
            if self.writer:
                there = {"device": ran_on.device, "machine": ran_on.machine, "backend": ran_on.backend}
                self.writer.write(written := record if ran_on is backend else record.model_copy(update=there))
                record.run = written.run
            stands = self._count(record)
        return stands

    def expectation(self, record: CheckRecord) -> Expectation | None:
        return self._sections.get(record.device, {}).get(record.id)

    def settle_baseline(self, backend: BackendRecord, existing: Collection[str] | None) -> list[str]:
        """Update the baseline if asked to. Otherwise, return the checks that it lists and the suite lacks."""
        if self._baseline is None or self._baseline_path is None or backend.device not in self._sections:
            return []
        listed = self._sections[backend.device]
        if existing is not None:
            # A template stands for all its cases. Nothing is known of a user's file that this run did not collect.
            files = {name.partition("::")[0] for name in existing}
            unseen = (
                name for name in listed if (file := name.partition("::")[0]).endswith(".py") and file not in files
            )
            cases = (name for name in listed if (case := case_of(name)) and case.template in existing)
            existing = {*existing, *unseen, *cases}
        if not self._updating:
            return [] if existing is None else [name for name in listed if name not in existing]
        if self._baseline_path.exists():  # another run, or a person, may have changed it meanwhile
            self._baseline = Baseline.read(self._baseline_path)
        results = self.devices[backend.device].checks.values()
        checks = [one for one in results if not (one.message == NOT_ASKED_TO_FILL and one.id in listed)]
        self.reasons_to_review += self._baseline.update(backend, checks, existing, self._update_for)
        self._baseline.write(self._baseline_path)
        return []

    def defect_changes(self) -> Iterator[str]:
        """A line for each defect that is new to the baseline, and for each of its own that did not show."""
        for device in self.devices.values():
            if self._updating or (section := self._sections.get(device.backend.device)) is None:
                continue
            for defect in Assessment.of(device).defects:
                is_new = [_is_new(one, section.get(one.check.id), device) for one in defect.sightings]
                if any(is_new):
                    yield f"Baseline: {'new' if all(is_new) else 'changed'} defect: {defect.title}"
            listed = {mark for name in device.checks.keys() & section.keys() for mark in section[name].defects}
            shown = {mark for check in device.checks.values() for mark in check.fingerprints}
            unjudged = {name for name in section if name not in device.checks or device.checks[name].outcome in SILENT}
            for mark in fingerprints_not_in(
                shown | {mark for name in unjudged for mark in section[name].defects}, listed
            ):
                yield f"Baseline: mended defect: {mark}"

    def unearned(self, required: Sequence[str]) -> Iterator[tuple[BackendRecord, tiers.TierResult]]:
        for device in self.devices.values():
            if device.backend.available:
                results = tiers.assess(device.backend, device.checks)
                yield from ((device.backend, results[name]) for name in required if not results[name].earned)

    def refused_essentials(self, backend: BackendRecord) -> list[CheckRecord]:
        return [check for check in self._unknown_to_the_baseline(backend) if tiers.is_refused_essential(check)]

    def blocked_by_unreported_defects(self, backend: BackendRecord) -> list[CheckRecord]:
        """A check names the one that reports the broken feature, but that one may not be in this run."""
        return [
            check
            for check in self._unknown_to_the_baseline(backend)
            if check.outcome == "unsupported"
            and (named := _NAMED_CHECK.search(check.message))
            and named[1] not in self.devices[backend.device].checks
        ]

    def _unknown_to_the_baseline(self, backend: BackendRecord) -> list[CheckRecord]:
        checks = self.devices[backend.device].checks.values() if backend.device in self.devices else ()
        return [check for check in checks if check.baseline in (None, "new")]

    def anything_executed(self) -> bool:
        outcomes = Counter(check.outcome for device in self.devices.values() for check in device.checks.values())
        return any(outcomes[outcome] for outcome in ("pass", *WENT_WRONG))

    def _earlier_record(self, backend: BackendRecord, check: Check) -> CheckRecord | None:
        return self._earlier[backend.device].checks.get(check.id) if backend.device in self._earlier else None

    def _judged(self, record: CheckRecord) -> CheckRecord:
        status = standing(self.expectation(record), record.outcome, record.attempts, record.fingerprints)
        is_updated = self._updating and record.device in self._sections and record.outcome not in ("error", "notrun")
        if is_updated or record.message == NOT_ASKED_TO_FILL:
            status = "expected"
        record.baseline = status if record.device in self._sections or status == "flaky" else None
        return record

    def _count(self, record: CheckRecord) -> CheckRecord:
        record.model_fields_set.clear()  # unused, and half of a record's size
        record.right_calls = ()  # only the file needs them
        self.devices[record.device].add(record)
        return self.devices[record.device].checks[record.id]


def fails_the_run(record: CheckRecord) -> bool:
    return differs(record.baseline or "new", record.outcome)


def _is_new(sighting: Sighting, expected: Expectation | None, device: DeviceResults) -> bool:
    check = device.checks[sighting.check.id]
    if check.baseline not in ("regressed", "new") or not fails_the_run(check):
        return False
    if expected is None or not expected.defects:
        return True
    added = added_fingerprints(expected.defects, check.fingerprints)
    symptom = sighting.symptom
    return len(check.symptoms) < 2 or bool({*fingerprints([symptom]), f"{symptom.kind}: {symptom.subcase}"} & {*added})
