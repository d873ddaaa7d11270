"""Small results, built in memory or written as another machine would have."""

import itertools
import json

from click.testing import CliRunner

from torchvet.analysis import tiers
from torchvet.analysis.matrix import read_matrix
from torchvet.cli.main import main
from torchvet.results.cases import RECORDED, recorded_cases
from torchvet.results.reader import DeviceResults
from torchvet.results.records import BackendRecord, BenchRecord, CheckRecord, Symptom
from torchvet.results.symptoms import fingerprints

HOSTILE = '</script><img src=x onerror="window.hacked=1"> <!-- [link](http://x) **b** a|b &amp; \x1b[31m \u202e \ud800'
_runs = itertools.count(1)


def backend(name="acme", **fields):
    return BackendRecord(**{"backend": name, "available": True, "device": name, "device_index": 0, **fields})


def check(name, outcome, message="", backend="acme", **fields):
    area = name.partition("::")[0]
    return CheckRecord(backend=backend, device=backend, id=name, area=area, outcome=outcome, message=message, **fields)


def device(outcomes, **fields):
    return DeviceResults(backend(**fields), {name: check(name, outcome) for name, outcome in outcomes.items()})


def tier_checks(tier="training"):
    return [check(name, "pass") for name in tiers.members(tier)]


def model_checks():
    return [check(f"{RECORDED}[{case}]", "pass") for case in recorded_cases()]


def sound_checks():
    """Of a device that earns every tier of version 2."""
    return [*tier_checks("mixed-precision"), *model_checks()]


def failing(name, operator, *conditions, kind="wrong", message="the result is wrong", calls=(), **fields):
    """A check in which one call went wrong."""
    calls = calls or [" ".join([operator, "dtype=float32", *conditions])]
    symptom = Symptom(
        kind=kind, message=message, operator=operator, conditions=conditions, narrowed=True, calls=calls, **fields
    )
    outcome = {"missing": "unsupported", "crash": "crash"}.get(kind, "fail")
    return check(name, outcome, message, symptoms=[symptom], fingerprints=fingerprints([symptom]))


def rung(size, speedup=None, spread=1.05, cpu=1.0, **fields):
    """A timed one, or with a `verdict` of its own one that went wrong."""
    if speedup:
        low, high = speedup / spread, speedup * spread
        fields = {
            "verdict": "faster" if low > 1.1 else "slower" if high < 1 / 1.1 else "inconclusive",
            "speedup": speedup,
            "speedup_low": low,
            "speedup_high": high,
            "cpu_times": [cpu],
            "device_times": [cpu / speedup],
            **fields,
        }
    names = {"backend": "acme", "workload": "mlp", "mode": "training", "precision": "float32"}
    return BenchRecord(size=size, **{**names, **fields})


def write_run(
    folder, name="acme", records=(), *, ended=True, machine="m", os="Linux 6.1 x86_64", options=None, **facts
):
    """One run on one device, later than all before it."""
    number = next(_runs)
    facts = {"available": True, "device_index": 0, "device_name": "GPU", "versions": {"torch": "2.13.0"}, **facts}
    facts.setdefault("capabilities", ["autocast"])
    ids = {"run": f"run{number}", "machine": machine}
    identity = json.dumps([machine, name, facts["device_index"], facts["device_name"], facts["versions"]])
    own = {**ids, "backend": name, "device": identity}
    start = {"format": 1, "command": "check", "started": f"2026-01-01T00:00:00.{number:06}", "versions": {}, "os": os}
    lines = [
        {"type": "run", **ids, **start, "options": options or {}},
        {"type": "backend", **facts, **own},
        *({**record.model_dump(), **own} for record in records),
        *([{"type": "end", **ids, "exit_status": 0, "duration": 1}] if ended else []),
    ]
    folder.mkdir(parents=True, exist_ok=True)
    # Names that sort against the order of the runs.
    (path := folder / f"{10**6 - number}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def matrix_of(*paths, expected=()):
    return read_matrix(paths, warn=print, expected=expected)


def torchvet(*arguments):
    """In this process."""
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
