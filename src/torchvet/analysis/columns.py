"""The columns of a matrix: like devices, from however many machines, under one set of versions."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from torchvet.errors import TorchvetError
from torchvet.results.reader import DeviceResults, Diagnosis, RungKey
from torchvet.results.records import BackendRecord, BenchRecord, FindingRecord, RunRecord
from torchvet.results.vocabulary import LEVELS

MOST_COLUMNS = 500
_SHARD = re.compile(r"(\d{1,4})/(\d{1,4})")


@dataclass(eq=False)
class Column:
    devices: list[DeviceResults]
    # What tells it from the other columns of its backend, such as "torch 2.4.1".
    qualifier: str = ""
    # Unique, and fit for a file's name or a link.
    name: str = ""

    @property
    def backend(self) -> BackendRecord:
        return self.devices[0].backend

    @cached_property
    def runs(self) -> list[RunRecord]:
        runs = {run.run: run for device in self.devices for run in device.runs}
        return sorted(runs.values(), key=lambda run: run.started)

    @property
    def os(self) -> str:
        return _system(self.devices[0])

    @property
    def label(self) -> str:
        names = {device.backend.backend for device in self.devices}
        return self.backend.backend if len(names) == 1 else self.backend.adapter

    @property
    def notes(self) -> str:
        return ", ".join(filter(None, [self.backend.caveat, self.qualifier]))

    @property
    def title(self) -> str:
        return f"{self.label} ({self.notes})" if self.notes else self.label

    @cached_property
    def planned(self) -> Counter[str]:
        """Each shard plans the whole selection, so these do not add up."""
        planned: Counter[str] = Counter()
        for device in self.devices:
            planned |= device.planned
        return planned

    @property
    def scope(self) -> str:
        """How much was asked for: a few chosen checks that pass must not look like the whole suite."""
        chosen = [run.options for run in self.runs if run.command == "check" and self.backend.available]
        whole = [options for options in chosen if not any(map(options.get, ("checks", "keyword", "markers")))]
        if chosen and not whole:
            return "chosen checks only"
        levels = [level for level in LEVELS if any(options.get("level") == level for options in whole)]
        narrowed = ", chosen areas" * all(options.get("areas") for options in whole)
        return f"level {' and '.join(levels)}{narrowed}" if levels else ""

    @property
    def cut_short(self) -> bool:
        return any(device.cut_short for device in self.devices)

    @property
    def missing_shards(self) -> list[str]:
        shards = [match for run in self.runs if (match := _SHARD.fullmatch(str(run.options.get("shard"))))]
        present = {(int(match[1]), int(match[2])) for match in shards}
        totals = sorted({total for _, total in present})
        return [f"{one}/{total}" for total in totals for one in range(1, total + 1) if (one, total) not in present]

    @property
    def diagnoses(self) -> list[Diagnosis]:
        return [one for device in self.devices for one in device.diagnoses.values()]

    def wrong_bench(self, precision: str, is_explained: Callable[[BenchRecord], bool]) -> BenchRecord | None:
        """One that gave a wrong answer, crashed or hung, and so casts doubt on every model."""
        for one in self.benches.values():
            is_ordinary = one.precision == precision and not (one.is_recurrent or is_explained(one))
            if is_ordinary and (one.verdict == "wrong" or one.reproduced or one.failure in ("crash", "timeout")):
                return one
        return None

    @property
    def blocking_finding(self) -> FindingRecord | None:
        findings = (one for diagnosis in self.diagnoses for one in diagnosis.findings)
        return next(
            (one for one in findings if one.blocking and one.cause == "backend" and one.kind != "fallback"), None
        )

    @cached_property
    def benches(self) -> dict[RungKey, BenchRecord]:
        """Where machines differ, the least favourable result stands."""
        benches: dict[RungKey, BenchRecord] = {}
        for device in self.devices:
            for key, bench in device.benches.items():
                benches[key] = min(benches.get(key, bench), bench, key=_favour)
        return dict(sorted(benches.items(), key=lambda item: (item[0][2] != "training", *_by_ladder(item[0]))))


def columns_of(devices: Iterable[DeviceResults]) -> list[Column]:
    """The order is the same however the files were given."""
    alike: dict[tuple[object, ...], list[DeviceResults]] = {}
    for device in sorted(devices, key=_place):
        alike.setdefault(_likeness(device), []).append(device)
    columns = [Column(part) for group in alike.values() for part in _apart(group)]
    if len(columns) > MOST_COLUMNS:
        raise TorchvetError(f"the results make {len(columns):,} columns, over the limit of {MOST_COLUMNS}")
    taken: set[str] = set()
    for column in columns:
        column.qualifier = _qualifier(column, [one for one in columns if one.backend.adapter == column.backend.adapter])
        wanted = slug(f"{column.backend.adapter} {column.backend.emulation} {column.qualifier}")
        names = (wanted if number == 1 else f"{wanted}-{number}" for number in range(1, len(columns) + 1))
        column.name = next(name for name in names if name not in taken)
        taken.add(column.name)
    return columns


def slug(text: str) -> str:
    return re.sub(r"[^a-z0-9._]+", "-", text.lower())[:100].strip("-.") or "backend"


def _likeness(device: DeviceResults) -> tuple[str, bool, str, str, str, str]:
    backend = device.backend
    versions = str(sorted(backend.versions.items()))
    return (
        backend.adapter,
        not backend.available,
        backend.caveat,
        backend.device_name or "",
        versions,
        _system(device),
    )


def _place(device: DeviceResults) -> tuple[object, ...]:
    backend = device.backend
    rank = (not backend.available, backend.simulated, backend.adapter != "cpu")
    return *rank, *_likeness(device), backend.device_index or 0, backend.device


def _system(device: DeviceResults) -> str:
    """Without a Linux kernel's release, which differs between the runners of one fleet."""
    words = (device.backend.os or (device.runs[-1].os if device.runs else "")).split()
    return " ".join([words[0], words[-1]] if len(words) > 2 and words[0] == "Linux" else words)


def _apart(group: list[DeviceResults]) -> list[list[DeviceResults]]:
    """Like cards of one machine get a column each, unless they shared a run's shards between them."""
    is_sharded = any(run.options.get("shard") or run.options.get("fleet") for device in group for run in device.runs)
    if is_sharded or len({device.backend.machine for device in group}) == len(group):
        return [group]
    indexes = dict.fromkeys(device.backend.device_index for device in group)
    return [[device for device in group if device.backend.device_index == index] for index in indexes]


def _traits(column: Column) -> dict[str, str]:
    backend = column.backend
    versions = {f"version of {name}": f"{name} {version}" for name, version in backend.versions.items()}
    return {
        "state": {"available": "", "absent": "unavailable"}.get(backend.state, backend.state),
        "device": backend.device_name or "",
        "version of torch": "",
        "system": column.os,
        **versions,
        "index": "" if backend.device_index is None else f"device {backend.device_index}",
    }


def _qualifier(column: Column, namesakes: Sequence[Column]) -> str:
    """Traits, the most telling first, until no other column of the backend has them all."""
    others = [_traits(one) for one in namesakes if one is not column]
    telling = []
    for trait, value in _traits(column).items():
        same = [other for other in others if other.get(trait, "") == value]
        if value and len(same) < len(others):
            telling.append(value)
            others = same
    return ", ".join(telling)


def _favour(bench: BenchRecord) -> tuple[bool, float]:
    return bench.verdict != "wrong", bench.speedup_low or 0


def _by_ladder(key: RungKey) -> tuple[str, bool, str, str, int]:
    workload, size, mode, precision = key
    return mode, precision != "float32", precision, workload, size
