"""`torchvet bench --ray`: each device is timed alone on its machine, against that machine's CPU."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from torchvet.backend.registry import ALL
from torchvet.bench.plan import Ladder, Plan, is_real
from torchvet.bench.run import Say, is_rival, run_benchmarks
from torchvet.bench.size_sweep import workload_label
from torchvet.fleet.cluster import connected
from torchvet.fleet.devices import Device, reserved
from torchvet.fleet.files import UserFiles
from torchvet.fleet.node_actor import RunConfig
from torchvet.results.records import BenchRecord
from torchvet.results.vocabulary import CALLS
from torchvet.runner.scheduler import NodeLost


def run_on_fleet(address: str, names: Sequence[str], plan: Plan, limits: dict[str, Any], out: Path, say: Say) -> int:
    """Returns the exit status, as `run_benchmarks` does."""
    files = UserFiles()
    shipped = {name: name for name in plan.workloads}
    for name in (one for one in plan.own_workloads if not is_real(one)):
        file, _, function = name.rpartition(":")
        shipped[name] = f"{files.add(file)}:{function}"
    labels = {workload_label(there): workload_label(here) for here, there in shipped.items()}
    with connected(address) as ray, reserved(ray, say) as fleet:
        fleet.survey(names or [ALL], files, RunConfig(**limits, files=files.files), whole_nodes=True)
        devices = [one for one in fleet.devices if is_rival(one.named, names)]
        ladders = _ladders(devices, plan._replace(workloads=tuple(shipped.values())))
        return run_benchmarks([_NodeBench(one, labels, say) for one in devices], ladders, plan, out, say)


def _ladders(devices: Sequence[Device], plan: Plan) -> list[Ladder]:
    """A bad workload raises here, before any work."""
    for device in (one for one in devices if one.record.available):
        with suppress(NodeLost):
            return list(device.call("ladders", plan))
    return plan.ladders({})


class _NodeBench:
    """A `BenchRunner` on a node. `labels` has the user's name for each workload that was sent there."""

    def __init__(self, device: Device, labels: dict[str, str], say: Say) -> None:
        self.spec, self.record, self.place, self.node_id = device.named, device.record, device.place, device.node_id
        self._device, self._labels, self._say = device, labels, say

    def measure(self, ladders: Sequence[Ladder], plan: Plan, progress: object = None) -> Iterator[BenchRecord]:
        records = []
        try:
            self._device.call("start_bench", self._device.spec, ladders, plan)
            while record := self._device.call("next_bench"):
                records.append(record)
                yield self._as_ours(record)
        except NodeLost as loss:
            self._say(f"{self.place} is lost: {loss}")
            ladders = [one for one in ladders if one.workload != CALLS or not records]
            yield from map(self._as_ours, self._unfinished(ladders, records))

    def close(self) -> None:
        """The node ends its worker when the last rung is timed."""

    def _as_ours(self, record: BenchRecord) -> BenchRecord:
        return record.model_copy(update={"machine": self.record.machine, "workload": self._labels[record.workload]})

    def _unfinished(self, ladders: Sequence[Ladder], done: Sequence[BenchRecord]) -> Iterator[BenchRecord]:
        """No other machine can stand in for this one, so each ladder that had not ended fails at its next rung."""
        for name, mode, precision, sizes in ladders:
            label = workload_label(name)
            rungs = [one for one in done if (one.workload, one.mode, one.precision) == (label, mode, precision)]
            if not (rungs and rungs[-1].stopped):
                yield BenchRecord(
                    backend=self.record.backend,
                    device=self.record.device,
                    workload=label,
                    size=sizes[len(rungs)] or 1,
                    mode=mode,
                    precision=precision,
                    verdict="failed",
                    failure="error",
                    stopped="failure",
                    message="the node was lost",
                )
