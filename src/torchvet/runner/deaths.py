"""What is still learned from a check of calls after one of them has killed its worker."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from torchvet.results.cases import case_of
from torchvet.results.records import Symptom
from torchvet.results.symptoms import fingerprints, from_message
from torchvet.runner.messages import MOST_SYMPTOM_SCRIPT, Verdict
from torchvet.worker.supervisor import Died

# It runs the check again, with the fields of the examiner's `Order`.
Ask = Callable[..., tuple[Verdict, Died | None]]
# A check of several operators goes on after so many of its calls have killed a worker.
_MOST_FATAL_CALLS = 4
_NOT_AGAIN = "It did not happen again in a new process, so the cause may lie in an earlier check."


def after_death(ask: Ask, check_id: str, verdict: Verdict, death: Died, *, explains: bool) -> Verdict:
    """Return the verdict with the fatal call's script, and with what the check's other calls show."""
    if death.breadcrumb is None:
        return verdict
    if isinstance(death.breadcrumb, str):  # while shrinking, an operator's check leaves the script itself
        # The failure that was being shrunk must not be lost behind this death.
        own = from_message(check_id, verdict.outcome, verdict.message, death.breadcrumb)
        verdict = replace(verdict, reproducer=death.breadcrumb, symptoms=[one.model_dump() for one in own])
        return _with_evidence_of(ask(shrinks=False)[0], verdict)
    # The calls of an entry of OpInfo share their operator and dtype, so the later ones would die too.
    if case_of(check_id):
        return _with_script(ask, verdict, death.breadcrumb)
    verdict = _past_deaths(ask, check_id, verdict, death, explains=explains)
    # Without its own fingerprints, a death that a baseline expects would hide any new defect of its check.
    deaths = (Symptom(**one) for one in verdict.symptoms if one["kind"] in ("crash", "hang"))
    return replace(verdict, fingerprints=sorted({*verdict.fingerprints, *fingerprints(deaths)}))


def _past_deaths(ask: Ask, check_id: str, verdict: Verdict, death: Died, *, explains: bool) -> Verdict:
    """A call that kills the worker must not hide the check's other calls, or take the blame for an earlier one."""
    # Without a stack it died in a driver's thread, perhaps of damage that was done long before.
    is_doubtful = not death.stacks and not death.over_memory_cap and death.outcome == "crash"
    if is_doubtful:
        again, second = ask(explains=explains, shrinks=False)
        if second is None:
            verdict.message += f"\n\n{_NOT_AGAIN}"
            verdict.symptoms = [one.model_dump() for one in from_message(check_id, "crash", verdict.message)]
            return _with_evidence_of(again, verdict)
        death = second if isinstance(second.breadcrumb, int) else death
    fatal, left_out, first = list[int](), list[int](), None
    while True:
        verdict = _with_script(ask, verdict, death.breadcrumb, with_earlier=is_doubtful and not first)
        if verdict.outcome == "error":  # it kills the CPU too
            left_out.append(death.breadcrumb)
        elif verdict.symptoms:
            fatal.append(death.breadcrumb)
            first = replace(first, symptoms=first.symptoms + verdict.symptoms) if first else verdict
        seen = fatal + left_out
        # Each hang takes minutes.
        if death.breadcrumb not in seen or len(seen) > (1 if death.outcome == "timeout" else _MOST_FATAL_CALLS):
            return first or verdict
        verdict, later = ask(explains=explains, shrinks=False, fatal=fatal, left_out=left_out)
        if later is None:
            return _with_evidence_of(verdict, first) if first else verdict
        if not isinstance(later.breadcrumb, int) or later.breadcrumb in seen:
            return first or verdict
        death = later


def _with_script(ask: Ask, death: Verdict, died_at: int, *, with_earlier: bool = False) -> Verdict:
    on_cpu, _ = ask(died_at=died_at, with_earlier=with_earlier)
    death.reproducer = on_cpu.reproducer
    how = {"kind": "crash" if death.outcome == "crash" else "hang", "message": death.message.partition("\n")[0]}
    how["reproducer"] = on_cpu.reproducer * (len(on_cpu.reproducer) <= MOST_SYMPTOM_SCRIPT)
    death.symptoms = [one | how for one in on_cpu.symptoms if one["calls"]]
    if on_cpu.outcome in ("crash", "timeout"):
        death.outcome, death.message = "error", f"the CPU reference died: {on_cpu.message}"
    return death


def _with_evidence_of(survived: Verdict, death: Verdict) -> Verdict:
    """The death, with what an attempt that lived showed about the check's calls."""
    symptoms = [*death.symptoms, *survived.symptoms]
    return replace(death, symptoms=symptoms, fingerprints=survived.fingerprints, right_calls=survived.right_calls)
