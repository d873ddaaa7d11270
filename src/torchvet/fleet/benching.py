"""`torchvet bench --ray`: each device is timed alone on its machine, against that machine's CPU."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

from torchvet.bench.plan import Ladder, Plan
from torchvet.bench.recording import workload_label
from torchvet.bench.running import NOTHING_MEASURED, Say, supported, went_wrong
from torchvet.contract.registry import ALL
from torchvet.fleet.cluster import connected
from torchvet.fleet.shipping import Parcel
from torchvet.fleet.station import Orders
from torchvet.fleet.survey import Device, Fleet, NodeLost, reserved
from torchvet.report import wording
from torchvet.report.speed import speed_table
from torchvet.results.records import BenchRecord
from torchvet.results.text import anonymous
from torchvet.results.writing import ResultsWriter

# Yields each reference that it waits for, so that machines can work side by side.
Errand = Generator[Any, None, None]


def run_on_fleet(address: str, names: Sequence[str], plan: Plan, limits: dict[str, Any], out: Path, say: Say) -> int:
    """Returns the exit status, as `run_benchmarks` does."""
    parcel = Parcel()
    shipped = {name: name for name in plan.workloads}
    for name in plan.own_workloads:
        file, _, function = name.rpartition(":")
        shipped[name] = f"{parcel.add(file)}:{function}"
    labels = {workload_label(there): workload_label(here) for here, there in shipped.items()}
    with connected(address) as ray, reserved(ray, say) as fleet:
        fleet.survey(names or [ALL], parcel, Orders(**limits, files=parcel.files), whole_nodes=True)
        # The CPU is timed against itself only if it was named.
        devices = [one for one in fleet.devices if one.named.source != "cpu" or "cpu" in map(str.lower, names)]
        return _Bench(fleet, plan._replace(workloads=tuple(shipped.values())), labels).run(devices, out)


class _Bench:
    def __init__(self, fleet: Fleet, plan: Plan, labels: dict[str, str]) -> None:
        self._fleet, self._plan, self._labels = fleet, plan, labels
        self._failed = self._measured = False

    def run(self, devices: Sequence[Device], out: Path) -> int:
        usable = [device for device in devices if device.record.available]
        ladders = self._ladders(usable)
        backends = [anonymous(str(spec)) for spec in dict.fromkeys(device.named for device in devices)]
        options = {"backends": backends, **self._plan._asdict(), "workloads": list(self._labels.values())}
        self._writer = writer = ResultsWriter(out, "bench", options)
        if writer.moved_to:
            self._fleet.say(f"The earlier {out} is kept as {writer.moved_to.name}.")
        status = None
        try:
            for device in devices:
                writer.write(device.record)
                if not device.record.available:
                    self._fleet.say(wording.unavailability(device.record))
                    self._failed = True
            machines = dict.fromkeys(device.record.machine for device in usable)
            on_each = ([one for one in usable if one.record.machine == machine] for machine in machines)
            self._side_by_side([self._in_turn(own, ladders) for own in on_each])
            status = 1 if self._failed else 0 if self._measured else NOTHING_MEASURED
        finally:
            writer.close(status)
        return status

    def _ladders(self, devices: Sequence[Device]) -> list[Ladder]:
        """A bad workload raises here, before any work."""
        for device in devices:
            try:
                return list(self._fleet.get(device.station.ladders.remote(self._plan)))
            except NodeLost:
                continue
        return self._plan.ladders({})

    def _side_by_side(self, errands: Sequence[Errand]) -> None:
        waiting: dict[Any, Errand] = {}
        ready = list(errands)
        while ready or waiting:
            for errand in ready:
                if (reference := next(errand, None)) is not None:
                    waiting[reference] = errand
            done = self._fleet.ray.wait(list(waiting), timeout=1)[0] if waiting else []
            ready = [waiting.pop(reference) for reference in done]

    def _in_turn(self, devices: Sequence[Device], ladders: Sequence[Ladder]) -> Errand:
        for device in devices:
            self._fleet.say(f"Timing {device.place}")
            possible, records = supported(ladders, device.record), list[BenchRecord]()
            if len(possible) < len(ladders):
                self._fleet.say(f"  {device.place} has no autocast, so that precision is left out.")
            try:
                if possible:
                    yield (started := device.station.start_bench.remote(device.spec, possible, self._plan))
                    self._fleet.get(started)
                while possible:
                    yield (asked := device.station.next_bench.remote())
                    if (record := self._fleet.get(asked)) is None:
                        break
                    self._enter(device, record, records)
            except NodeLost as loss:
                self._fleet.say(f"{device.place} is lost: {loss}")
                self._failed = True
                for record in self._unfinished(device, possible, records):
                    self._enter(device, record, records)
            if records:
                self._fleet.say(f"{device.place}:\n{speed_table(device.record, records)}")
                self._measured = True

    def _enter(self, device: Device, record: BenchRecord, records: list[BenchRecord]) -> None:
        record.machine, record.workload = device.record.machine, self._labels[record.workload]
        self._writer.write(record)
        self._failed |= went_wrong(record, _ladder_of(record) in map(_ladder_of, records))
        records.append(record)

    def _unfinished(self, device: Device, ladders: Sequence[Ladder], done: Sequence[BenchRecord]) -> list[BenchRecord]:
        """No other machine can stand in for this one, so each ladder that had not ended fails at its next rung."""
        lost = []
        for ladder in ladders:
            label = workload_label(ladder.workload)
            rungs = [one for one in done if _ladder_of(one) == (self._labels[label], ladder.mode, ladder.precision)]
            if not (rungs and rungs[-1].stopped):
                lost.append(
                    BenchRecord(
                        backend=device.record.backend,
                        device=device.record.device,
                        workload=label,
                        size=ladder.sizes[len(rungs)] or 1,
                        mode=ladder.mode,
                        precision=ladder.precision,
                        verdict="failed",
                        failure="error",
                        stopped="failure",
                        message="the node was lost",
                    )
                )
        return lost


def _ladder_of(record: BenchRecord) -> tuple[str, str, str]:
    return record.workload, record.mode, record.precision
