"""The order of `torchvet run`: the checks that tell most come first, so that a run that is cut short is of use."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from torchvet.results.cases import case_of
from torchvet.results.reader import DeviceResults
from torchvet.results.text import on_one_line
from torchvet.runner.messages import Check
from torchvet.runner.pool import Pool

Work = Mapping[Pool, Sequence[Check]]


def stages(work: Work) -> list[Work]:
    """The basic checks, the models, the other areas, and OpInfo's operators. The CPU comes after all devices."""
    found: dict[int, dict[Pool, list[Check]]] = {}
    for pool, checks in work.items():
        is_reference = pool.record.adapter == "cpu" and len(work) > 1
        for check in checks:
            stage = 4 if is_reference else 3 if case_of(check.id) else _stage_of(check)
            found.setdefault(stage, {}).setdefault(pool, []).append(check)
    return [found[stage] for stage in sorted(found)]


def _stage_of(check: Check) -> int:
    return 0 if check.level == "quick" else 1 if check.area == "models" else 2


def provisional_verdict(devices: Iterable[DeviceResults]) -> Iterator[str]:
    from torchvet.analysis.assessment import Assessment
    from torchvet.report import answers, sentences
    from torchvet.report.defect_list import worst_defects

    for device in (one for one in devices if one.checks):
        assessment, title = Assessment.of(device), sentences.title(device.backend)
        headline = "Not established" if device.backend.is_cpu_alias else answers.about_training(assessment).headline
        yield on_one_line(
            f"Provisional, from the first {len(device.checks):,} checks. Can I train on {title}? {headline}."
        )
        yield from map(on_one_line, worst_defects(assessment.defects))
    yield "The run goes on, and the verdict may change. Ctrl-C ends it with a report of what is known."
