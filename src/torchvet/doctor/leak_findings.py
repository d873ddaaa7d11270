"""Findings about memory: how fast it grows, where, and whose doing that is."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from torchvet.doctor.findings import Finding, curve
from torchvet.memory.leak_rule import EXPLAINING_SHARE
from torchvet.results.units import format_size
from torchvet.results.vocabulary import Cause
from torchvet.worker.link import Message

# Runs the phase on the CPU. None if it does not get that far.
Twin = Callable[[], Message | None]

_PLACES = {"device": "on the device", "main": "in the main process", "workers": "in the loader's workers"}
# Bytes a step. Less, such as a history of losses, does no harm.
_HARMLESS = 16 * 2**10
_DEEP_PREFETCH, _MUCH_PREFETCH = 8, 256 * 2**20
# Bytes a step. Less is lost in the noise of a gauge.
_SEEN = 2**10
_GRAPHS_PILE_UP = "Autograd graphs pile up, one for each step."
_DETACH = "Keep `loss.item()`, or `.detach()` what you keep."
_AGGREGATE = "Keep running totals in place of the outputs, or write them to disk."
_NO_CACHE = "Drop the cache, bound it, or keep the data in a memory-mapped file."


def leaks(phase: str, growth: Message, loading: Message, on_the_twin: Twin) -> Iterator[Finding]:
    """`loading` is the growth of the same data with no model."""
    device, main, workers = (_leaking(growth, place) for place in ("device", "main", "workers"))
    # A device may keep its memory in the host's, and the loader's share has been reported.
    elsewhere = sum(gauge["rate"] for gauge in (device, _leaking(loading, "main")) if gauge)
    holders = [
        one for one in growth["holders"] if one["name"] not in {old["name"] for old in loading.get("holders", ())}
    ]
    found = [
        _leak(phase, gauge, holders, on_the_twin)
        for gauge in (device, main if main and main["rate"] > 1.5 * elsewhere else None)
        if gauge
    ]
    graphs = next((holder for holder in holders if holder["graphs"]), None)
    if graphs and not any(found):  # a small model's graphs are too light for any gauge
        gauge = _gauge(growth, "main")
        found = [_kept(phase, gauge | {"rate": max(gauge["rate"], graphs["bytes"])}, graphs)]
    yield from filter(None, found)
    if workers:
        yield _in_workers(phase, workers, growth)


def prefetch(batch: Message, cap: int) -> Iterator[Finding]:
    count = batch["workers"] * batch["prefetch"]
    size = count * batch["bytes"]
    if size > cap / 3 or (batch["prefetch"] > _DEEP_PREFETCH and size > _MUCH_PREFETCH):
        yield Finding(
            "leak",
            f"loading {batch['data']}, {_PLACES['workers']}",
            "job",
            f"The loader prefetches up to {format_size(size)}.",
            [f"{batch['workers']} workers, {batch['prefetch']} batches each, {format_size(batch['bytes'])} a batch."],
            "Lower `prefetch_factor` (2 is the default), `num_workers` or the batch size.",
            measured={"phase": "loading", "place": "workers", "reason": "prefetch", "bytes": size},
        )


def _leak(phase: str, gauge: Message, holders: list[Message], on_the_twin: Twin) -> Finding | None:
    rate = gauge["rate"]
    fitting = [one for one in holders if one["on_device"] or gauge["role"] == "main"]
    if holder := next((one for one in fitting if one["graphs"] or one["bytes"] >= EXPLAINING_SHARE * rate), None):
        return _kept(phase, gauge, holder) if holder["graphs"] or rate >= _HARMLESS else None
    if phase.startswith("loading"):
        evidence = "It grows while batches are only loaded, with no model and no device."
        return _finding(phase, gauge, "job", "dataset", [evidence], f"Look for what the dataset keeps. {_NO_CACHE}")
    twin = on_the_twin()
    if twin is None:
        return _finding(
            phase, gauge, "unknown", "unknown", ["The CPU twin stops earlier."], "Fix the other findings first."
        )
    twin_rate, keeps_tensors = _gauge(twin, "main")["rate"], _gauge(twin, "tensors")["leaks"]
    if rate < _HARMLESS:
        if keeps_tensors:
            return None
    elif twin_rate >= rate / 3:
        evidence = f"On the CPU it grows too, by {format_size(twin_rate)} a step."
        kept = "tensors" if keeps_tensors else "objects"
        return _finding(phase, gauge, "job", kept, [evidence], f"Look for {kept} that outlive their step. {_AGGREGATE}")
    remedy = "Report it to the backend's makers. Until it is fixed, restart from checkpoints or use the CPU."
    return _finding(phase, gauge, "backend", "backend", ["On the CPU, memory does not grow in these steps."], remedy)


def _kept(phase: str, gauge: Message, holder: Message) -> Finding:
    name, lines = holder["name"], [f"At {line}" for line in holder.get("lines", ())]
    if holder["graphs"]:
        evidence = [f"{name} keeps the autograd graph of every step.", *lines]
        return _finding(phase, gauge, "job", "graphs", evidence, _DETACH)
    evidence = [f"{name} gains {format_size(holder['bytes'])} at each step.", *lines]
    if phase.startswith("loading") or holder.get("is_of_a_dataset"):
        return _finding(phase, gauge, "job", "cache", [*evidence, "The dataset caches what it loads."], _NO_CACHE)
    return _finding(phase, gauge, "job", "outputs", evidence, _AGGREGATE)


def _in_workers(phase: str, gauge: Message, growth: Message) -> Finding:
    if (allocated := _gauge(growth, "allocated by workers"))["rate"] >= gauge["rate"] / 2:
        evidence = ["The workers allocate this memory, so the dataset caches what it loads, once in each of them."]
        return _finding(phase, allocated | {"role": "workers"}, "job", "cache", evidence, _NO_CACHE)
    evidence = ["The workers allocate nothing: counting references makes them copy pages that they shared."]
    if longest := growth["longest_list"]:
        evidence.append(f"{longest['name']} holds {longest['length']:,} Python objects.")
    remedy = "Keep the dataset's index in NumPy arrays or tensors, and not in Python lists or dicts."
    return _finding(phase, gauge, "job", "copy-on-write", evidence, remedy)


def _finding(phase: str, gauge: Message, cause: Cause, reason: str, evidence: list[str], remedy: str) -> Finding:
    place, rate = gauge["role"], gauge["rate"]
    (first_step, first), (last_step, last) = gauge["points"][0], gauge["points"][-1]
    readings = f"{format_size(first)} at step {first_step}, {format_size(last)} at step {last_step}"
    return Finding(
        "leak",
        f"{phase}, {_PLACES[place]}",
        cause,
        f"Memory grows by {format_size(rate)} a step." if rate >= _SEEN or reason != "graphs" else _GRAPHS_PILE_UP,
        [*evidence, f"{gauge['name'].capitalize()}: {readings}."],
        remedy,
        measured={
            "phase": phase.split()[0],
            "place": place,
            "reason": reason,
            "bytes_per_step": round(rate),
            "curve": curve(gauge["name"], "step", gauge["points"]),
        },
    )


def _leaking(growth: Message, place: str) -> Message | None:
    return next((one for one in growth.get("gauges", ()) if one["role"] == place and one["leaks"]), None)


def _gauge(growth: Message, role: str) -> Message:
    return dict(next(one for one in growth["gauges"] if one["role"] == role))
