"""Small results, built in memory."""

from torchvet.results.reading import DeviceResults
from torchvet.results.records import BackendRecord, CheckRecord


def backend(name="acme", **fields):
    return BackendRecord(**{"backend": name, "available": True, "device": name, "device_index": 0, **fields})


def check(name, outcome, message="", backend="acme"):
    area = name.partition("::")[0]
    return CheckRecord(backend=backend, device=backend, id=name, area=area, outcome=outcome, message=message)


def device(outcomes, **fields):
    return DeviceResults(backend(**fields), {name: check(name, outcome) for name, outcome in outcomes.items()})
