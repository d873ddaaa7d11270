"""Record the calls of real architectures, fit them to a budget, and write them where the area `models` reads them."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from importlib.metadata import version

import click
import torch
from torch.utils._pytree import tree_leaves
from zoo import fitting, scenarios

from torchvet import sim
from torchvet.calls import traits
from torchvet.calls.description import CallSpec, to_json
from torchvet.calls.observation import observe
from torchvet.calls.recorder import Recorder, key_of
from torchvet.results.cases import RECORDED_PATH
from torchvet.selection.step_calls import traits_of
from torchvet.sim import profiles
from torchvet.testing import recorded
from torchvet.workloads.zoo.architectures import SHIPPED

Recordings = dict[str, list[CallSpec]]


def load_sim() -> torch.device:
    os.environ[profiles.VARIABLE] = "large"
    sim.load()
    return torch.device("sim", 0)


def record(name: str, device: torch.device) -> Recordings:
    torch.manual_seed(0)
    architecture, found = SHIPPED[name], {}
    built = architecture.build()
    for mode, precision in scenarios.scenarios(architecture):
        recorder = Recorder(device)
        scenarios.run(architecture, built, mode, precision, device, lambda: recorder)  # noqa: B023
        found[f"{name}-{mode}-{precision}"] = thinned(recorder.calls) if architecture.routes else recorder.calls
    return found


def thinned(calls: list[CallSpec]) -> list[CallSpec]:
    """Each expert gets another number of tokens. Of calls that differ only in sizes, four stand for the rest."""
    groups: dict[object, list[CallSpec]] = {}
    for spec in sorted(calls, key=elements):
        tensors = tuple((one.dtype, len(one.shape), str(one.view), one.requires_grad) for one in spec.tensors)
        groups.setdefault((spec.path, spec.autocast, tensors), []).append(spec)
    kept = {id(group[(len(group) - 1) * step // 3]) for group in groups.values() for step in range(4)}
    return [spec for spec in calls if id(spec) in kept]


def elements(spec: CallSpec) -> int:
    return sum(math.prod(one.shape) for one in spec.tensors)


def is_portable(spec: CallSpec) -> bool:
    """torch's scaler inverts its scale in float64. A backend without that dtype brings a scaler of its own."""
    is_scalar = all(not one.shape for one in spec.tensors)
    return not (is_scalar and (spec.path == "Tensor.double" or any(one.dtype == torch.float64 for one in spec.tensors)))


def without_idle_autocast(spec: CallSpec, device: torch.device) -> CallSpec:
    """A call that autocast leaves alone is the same call as outside it."""
    if not spec.autocast or traits.is_product(spec.operator):
        return spec
    plain = replace(spec, autocast=None)
    try:
        seen = [observe(one.make(0), device, lambda *_: None) for one in (spec, plain)]
    except Exception:
        return spec
    inside, outside = ([one.dtype for one in tree_leaves(each.fetched)] for each in seen)
    is_mixed = len({one.dtype for one in spec.tensors if one.dtype.is_floating_point}) > 1
    return plain if inside == outside and not (is_mixed and spec.path.startswith("nn.")) else spec


def fit(spec: CallSpec, budget: fitting.Cost, device: torch.device) -> CallSpec | None:
    """None if no valid call of a bearable size is found."""
    for candidate in (fitting.fitted(spec, budget), spec):
        if (
            fitting.cost_of(candidate).elements <= fitting.BEARABLE.elements
            and (draws := fitting.draws(candidate)) is not None
        ):
            if draws and budget != fitting.RANDOM and spec.operator != "multinomial":
                return fit(candidate, fitting.RANDOM, device)
            return without_idle_autocast(candidate, device)
    return None


def kind_of(spec: CallSpec) -> tuple[object, ...]:
    return spec.path, spec.autocast, *{(one.dtype, one.requires_grad): None for one in spec.tensors[:1]}


def largest_of_each_kind(calls: Iterable[CallSpec]) -> set[str]:
    by_size = sorted(calls, key=elements)
    return set(map(key_of, {kind_of(spec): spec for spec in by_size}.values()))


def fit_all(recordings: Mapping[str, list[CallSpec]], device: torch.device) -> Recordings:
    shortened = {
        case: [fitting.with_short_lists(spec) for spec in calls if is_portable(spec)]
        for case, calls in recordings.items()
    }
    largest = largest_of_each_kind(spec for calls in shortened.values() for spec in calls)
    fitted: dict[str, CallSpec | None] = {}
    # Cutting makes some calls equal, and the first stands for all.
    distinct: dict[str, CallSpec] = {}
    dropped = Counter[str]()
    for case, calls in shortened.items():
        for spec in calls:
            if (key := key_of(spec)) in fitted:
                continue
            is_large = "-long_" in case or traits.is_product(spec.operator)
            budget = fitting.REAL if key in largest else fitting.LARGE if is_large else fitting.ORDINARY
            try:
                to_json(spec)
            except TypeError:
                found = None
            else:
                found = fit(spec, budget, device)
            fitted[key] = found and distinct.setdefault(key_of(found), found)
            dropped[spec.path] += found is None
    click.echo(f"{len(fitted):,} distinct calls became {len(distinct):,}. These could not be kept: {dict(+dropped)}")
    return {case: [one for spec in calls if (one := fitted[key_of(spec)])] for case, calls in shortened.items()}


def models_traits() -> dict[str, dict[str, str]]:
    return {name: own for name, architecture in SHIPPED.items() if (own := traits_of(architecture.build()))}


def write(recordings: Mapping[str, list[CallSpec]]) -> None:
    versions = {name: version(name) for name in ("torch", "transformers", "diffusers", "peft")}
    recorded.write(recordings, versions, models_traits())
    click.echo(f"{len(recordings)} checks; {RECORDED_PATH.name} has {RECORDED_PATH.stat().st_size:,} bytes.")


@click.command(help=__doc__)
def main() -> None:
    device, recordings = load_sim(), Recordings()
    for name in SHIPPED:
        click.echo(f"Recording {name}")
        recordings |= record(name, device)
    write(fit_all(recordings, device))


if __name__ == "__main__":
    main()
