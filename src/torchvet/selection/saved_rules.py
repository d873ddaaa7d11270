"""Saving rules without losing what earlier runs showed."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from torchvet.analysis.costs import CostModel
from torchvet.analysis.prediction import IN_A_BENCH, Evidence
from torchvet.errors import TorchvetError
from torchvet.results import machine
from torchvet.results.vocabulary import TIERS
from torchvet.results.writer import explained, replace_file, require_writable
from torchvet.selection.rules import FORMAT, DeviceRules, Rule, Rules, is_of_a_check, read_rules, to_json


def require_rules_path(out: Path | None) -> list[DeviceRules]:
    """Raise now if rules cannot go there, or to the default place. Returns those that it holds."""
    path = out or machine.default_rules()
    require_writable(path)
    try:
        return read_rules(path).devices if path.is_file() and path.stat().st_size else []
    except TorchvetError as error:
        raise TorchvetError(f"{error}. It is left as it is: move it away, or write elsewhere") from error


def save(devices: Sequence[DeviceRules], out: Path | None) -> Path:
    """The default file gathers the devices of many runs. A file that is named holds just these."""
    path = out or machine.default_rules()
    require_rules_path(out)
    # Runs on several devices may end at once.
    with explained(path), nullcontext() if out else FileLock(f"{path}.lock"):
        merged = {device.identity: device for device in (() if out else require_rules_path(None))}
        merged |= {device.identity: _with_untested(device, merged.get(device.identity)) for device in devices}
        replace_file(path, to_json(Rules(FORMAT, list(merged.values()))))
    return path


def _with_untested(new: DeviceRules, old: DeviceRules | None) -> DeviceRules:
    """Under the same versions, what was saved stays until results test its subject again."""
    if old is None or (old.name, old.versions) != (new.name, new.versions):
        return new
    kept = {tier: [one for one in old.defects_of(tier) if not _is_cleared(one, tier, new)] for tier in TIERS}
    rules = _ladders(new, old)
    of_benches = [one for own in kept.values() for one in own if not is_of_a_check(one)]
    are_benches_right = bool(new.right_rungs) and not (of_benches or any(one.defect for one in rules))
    merged = replace(
        new.with_defects({tier: new.defects_of(tier) + kept[tier] for tier in TIERS}),
        tiers=[one for one in TIERS if one in (old if one in new.untried_tiers else new).tiers],
        partial_tiers=[one for one in TIERS if one in (old if one in new.untried_tiers else new).partial_tiers],
        rules=rules,
        evidence=_evidence(new, old, are_benches_right),
        costs=_fuller(new.costs, old.costs),
    )
    if new.tiers_version < old.tiers_version:  # a run without the models cannot overrule what they showed
        return replace(merged, tiers=old.tiers, partial_tiers=old.partial_tiers, tiers_version=old.tiers_version)
    return merged


def _is_cleared(defect: str, tier: str, new: DeviceRules) -> bool:
    return tier in (*new.tiers, *new.partial_tiers) if is_of_a_check(defect) else _is_mended(defect, new)


def _is_mended(defect: str, new: DeviceRules) -> bool:
    """A benchmark's defect names its workload and size. Only a right step of that very size clears it."""
    return any(f" in {rung} (" in defect for rung in new.right_rungs)


def _ladders(new: DeviceRules, old: DeviceRules) -> list[Rule]:
    ladders = {(one.workload, one.mode, one.precision): one for one in old.rules}
    for rule in new.rules:
        earlier = ladders.get(key := (rule.workload, rule.mode, rule.precision), rule).defect
        ladders[key] = rule if rule.defect or _is_mended(earlier, new) else replace(rule, defect=earlier)
    return list(ladders.values())


def _evidence(new: DeviceRules, old: DeviceRules, are_benches_right: bool) -> str:
    if new.evidence and old.evidence:
        with suppress(ValueError):  # damaged evidence is replaced
            earlier, later = Evidence.unpacked(old.evidence), Evidence.unpacked(new.evidence)
            if are_benches_right:
                earlier.triggers = [one for one in earlier.triggers if not one.title.endswith(IN_A_BENCH)]
            return earlier.updated_by(later, has_models=new.tiers_version > 1).packed()
    return new.evidence or old.evidence


def _fuller(new: str, old: str) -> str:
    """The new cost model, unless its run timed no whole model, or fewer than half as many calls."""
    if new and old:
        with suppress(ValueError):  # a damaged one is replaced
            later, earlier = CostModel.unpacked(new), CostModel.unpacked(old)
            if 2 * later.timed_calls < earlier.timed_calls or (earlier.calibrated and not later.calibrated):
                return old
    return new or old
