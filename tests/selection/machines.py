"""Made-up devices and results, for the branches that no device here can reach."""

from torchvet.analysis import tiers
from torchvet.results.machine import machine_id
from torchvet.results.reader import DeviceResults
from torchvet.results.records import BackendRecord, BenchRecord, CheckRecord
from torchvet.results.vocabulary import Work
from torchvet.selection.inventory import Device

VERSIONS = {"torch": "2.4.1", "driver": "31.0"}
# Speed-ups by size, on a ladder whose work per operator is a million times the size.
CROSSES_AT_8 = {1: 0.2, 2: 0.4, 4: 0.8, 8: 1.6, 16: 3.2}


def work(size, family="dense", memory=1000):
    return Work(flops=int(size * 1e8), traffic=0, operators=100, memory=memory, family=family)


def device(backend, name="Acme GPU", **fields):
    return Device(**{"source": backend, "backend": backend, "name": name, "versions": VERSIONS, **fields})


def rung(size, speedup=None, *, family="dense", spread=1.05, **fields):
    known = {"backend": "", "workload": family, "mode": "training", "precision": "float32", "verdict": "failed"}
    if speedup:
        low, high = speedup / spread, speedup * spread
        known |= {"speedup": speedup, "speedup_low": low, "speedup_high": high}
        known |= {"cpu_times": [size**2], "device_times": [size**2 / speedup]}
        known["verdict"] = "faster" if low > 1.1 else "slower" if high < 1 / 1.1 else "inconclusive"
    return BenchRecord(size=size, work=work(size, family, memory=size * 1000)._asdict(), **{**known, **fields})


def ladder(speedups, **fields):
    return [rung(size, speedup, **fields) for size, speedup in speedups.items()]


def results(of, rungs=(), tier="training", checks=(), **fields):
    """Of a device on which the checks of `tier` passed, but for those in `checks`."""
    facts = {"device_index": of.device_index, "device_name": of.name, "versions": of.versions, "machine": machine_id()}
    backend = BackendRecord(backend=of.backend, available=True, **{**facts, **fields})
    passed = [check(name, "pass") for name in tiers.members(tier)] if tier else []
    benches = {(one.workload, one.size, one.mode, one.precision): one for one in rungs}
    return DeviceResults(backend, {one.id: one for one in (*passed, *checks)}, benches)


def check(name, outcome, **fields):
    return CheckRecord(backend="", id=name, area=name.partition("::")[0], outcome=outcome, **fields)
