"""What one device's results say: its defects, an answer for each built-in model, and the tiers that agree with both."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Literal, NamedTuple, get_args

from torchvet.analysis import tiers
from torchvet.analysis.causes import find_defects, sightings_of
from torchvet.analysis.defects import Defect, Result
from torchvet.results.cases import RECORDED, recorded_cases, scenario_of
from torchvet.results.reader import DeviceResults
from torchvet.results.records import BackendRecord, BenchRecord
from torchvet.results.vocabulary import TIERS, Outcome

# The columns of the table of models. Each is a tier's name too.
Use = Literal["inference", "training", "mixed-precision"]
USES: tuple[Use, ...] = get_args(Use)
Status = Literal["right", "right with CPU fallbacks", "wrong", "does not run", "not tried"]
TierStatus = Literal["earned", "earned with exceptions", "not earned", "not established"]


class Cell(NamedTuple):
    status: Status
    defects: list[Defect]
    # What the backend lacks for some of the model's runs, such as a dtype.
    lacks: str = ""

    @property
    def is_right(self) -> bool:
        return self.status.startswith("right")


def use_of(mode: str, precision: str) -> Use:
    if precision != "float32":
        return "mixed-precision"
    return "training" if mode.endswith(("training", "channels_last")) else "inference"


class Assessment:
    def __init__(self, backend: BackendRecord, checks: Iterable[Result]) -> None:
        """It needs the checks of the models and of the tiers, and all that did not pass."""
        self.backend, self._checks = backend, {one.id: one for one in checks if one.outcome != "notrun"}

    @classmethod
    def of(cls, device: DeviceResults) -> Assessment:
        return cls(device.backend, map(Result.of, device.checks.values()))

    @cached_property
    def defects(self) -> list[Defect]:
        return find_defects(self._checks.values())

    @cached_property
    def version(self) -> int:
        """Of the tiers. Results without any model keep version 1."""
        return 2 if any(map(scenario_of, self._checks)) else 1

    @cached_property
    def models(self) -> dict[str, dict[Use, Cell]]:
        ids: dict[str, dict[Use, list[str]]] = {}
        for check in dict.fromkeys([*(f"{RECORDED}[{case}]" for case in recorded_cases()), *self._checks]):
            if scenario := scenario_of(check):
                ids.setdefault(scenario[0], {use: [] for use in USES})[use_of(*scenario[1:])].append(check)
        return {model: {use: self._cell(use, own[use]) for use in USES} for model, own in ids.items()}

    def right_models(self, use: Use) -> list[str]:
        return [model for model, cells in self.models.items() if cells[use].is_right]

    @cached_property
    def first_tiers(self) -> dict[str, tiers.TierResult]:
        """Those of version 1."""
        return tiers.assess_outcomes(self.backend, {name: one.outcome for name, one in self._checks.items()})

    @cached_property
    def tiers(self) -> dict[str, TierStatus]:
        return {name: self._tier(name) if self.version > 1 else self.first_tiers[name].status for name in TIERS}

    def explains(self, bench: BenchRecord) -> bool:
        """Whether it went wrong only in operators that the checks found wrong too, and that cost training its tier."""
        known = {name for one in self.defects if one.kind == "wrong" for name in one.operators}
        is_known = bool(bench.reproduced and bench.wrong_operators) and known.issuperset(bench.wrong_operators)
        return is_known and self.tiers["training"] == "earned with exceptions"

    def behind(self, check_ids: Iterable[str]) -> list[Defect]:
        """The defects that these checks show, the worst first."""
        places = sorted({place for check in check_ids for place in self._places.get(check, ())})
        return [self.defects[place] for place in places]

    def failed_steps(self, tier: str) -> set[Outcome]:
        """The outcomes of the tier's checks of whole steps that did not pass."""
        blockers = self.first_tiers[tier].blockers
        return {blockers[check] for check in tiers.steps(tier) if check in blockers}

    def spoiling_every_step(self, use: str) -> list[Defect]:
        """The defects of whole steps that no call explains. They lie between calls, where any model may meet them."""
        return [one for one in self.behind(tiers.steps(use)) if not one.operators]

    @cached_property
    def _places(self) -> Mapping[str, list[int]]:
        places: dict[str, list[int]] = {}
        for place, defect in enumerate(self.defects):
            for check in defect.checks:
                places.setdefault(check, []).append(place)
        return places

    def _cell(self, use: Use, ids: list[str]) -> Cell:
        results = [self._checks[one] for one in ids if one in self._checks]
        passed = [one for one in results if one.outcome == "pass"]
        spoiling = self.spoiling_every_step(use) if passed else []
        defects = self.behind(ids) + spoiling
        refused = [one for one in results if one.outcome == "unsupported" and one.id not in self._places]
        lacks = "; ".join(dict.fromkeys(one.message.partition("\n")[0] for one in refused))
        if defects:
            kinds = {one.kind for one in spoiling} | {one.symptom.kind for r in results for one in sightings_of(r)}
            return Cell("wrong" if "wrong" in kinds else "does not run", defects, lacks)
        # A device without bfloat16 can still use float16. Nothing else may be left out of a "right".
        is_blocked = any(use != "mixed-precision" or one.message.startswith("blocked") for one in refused)
        if is_blocked or (refused and len(refused) == len(ids)):
            return Cell("does not run", [], lacks)
        if not passed or len(passed) + len(refused) < len(ids) or self.backend.is_cpu_alias:
            return Cell("not tried", [], lacks)
        # Pure half precision alone does not show that a model trains in mixed precision.
        if use == "mixed-precision" and "autocast" not in self.backend.capabilities:
            return Cell("does not run", [], lacks)
        return Cell("right with CPU fallbacks" if any(one.falls_back for one in passed) else "right", [], lacks)

    def _tier(self, name: str) -> TierStatus:
        uses: tuple[Use, ...] = USES[: TIERS.index(name) + 1] if name in USES else USES[:2]
        cells = [own[use] for own in self.models.values() for use in uses]
        own = [cells[uses[-1]] for cells in self.models.values()]
        first = self.first_tiers[name]
        steps = self.failed_steps(name)
        is_tried = all(cell.status != "not tried" for cell in own)
        if steps - {*tiers.SILENT} or (is_tried and not any(cell.is_right for cell in own)):
            return "not earned"
        if steps or not any(cell.is_right for cell in own):
            return "not established"
        if first.earned and all(cell.is_right for cell in cells):
            return "earned"
        has_failures = first.status == "not earned" or any(cell.status in ("wrong", "does not run") for cell in cells)
        return "earned with exceptions" if has_failures else "not established"
