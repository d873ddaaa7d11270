"""Joining symptoms into defects, and ranking those by harm. docs/defects.md has the rules."""

from __future__ import annotations

import re
from collections.abc import Iterable

from torchvet.analysis.defects import Defect, Result, Sighting
from torchvet.results import facts
from torchvet.results.records import Symptom
from torchvet.results.symptoms import error_words, from_message
from torchvet.results.vocabulary import DEFECT_KINDS

Key = tuple[str, ...]

# Each is about one mechanism, so what fails there together has most likely one cause.
_ONE_MECHANISM = ("streams", "memory", "dataloader", "distributed", "frameworks", "compile", "freezes", "serialization")
# So many kernels that fail under one of these conditions, or in one dtype, share a cause such as a copy.
_SHARED_CONDITIONS = {"non-contiguous", "out", "in-place", *facts.FIXED}
_MANY_KERNELS = 4
_SPECIAL_FORMS = ("out", "zero-dim", "empty")
# What follows the kernel that an error names describes the one call.
_AFTER_A_KERNEL = re.compile(r"(\b(?!c10:|std:|at:)\w+::\w+).*")
# A shorter error, such as "The parameter is incorrect", does not tell one cause from another.
_TELLING_WORDS = 7
# A loop that stops at such a length is the device's, and no one operator's.
_LONG = 4096
_LONG_SUMS, _LONG_LOOPS = ("long sums in half precision",), ("long loops",)
_LOST_NAN, _ELSEWHERE = ("NaN is lost",), ("the result is elsewhere",)
_KERNEL_ENDS = re.compile(r"^_*(native_)?|(_backward|_forward|_copy|_scatter|_legit|_with_indices|_ex|_)*$")
_PRODUCTS = ("mm", "addmm", "bmm", "baddbmm", "addbmm", "mv", "addmv", "dot", "matmul", "linear")


def sightings_of(check: Result) -> list[Sighting]:
    symptoms = check.symptoms or from_message(check.id, check.outcome, check.message, check.reproducer)
    return [Sighting(check, symptom) for symptom in symptoms]


def find_defects(checks: Iterable[Result]) -> list[Defect]:
    """The worst kind first, and within a kind the one that the most models meet."""
    sightings = [one for check in checks if check.outcome != "pass" for one in sightings_of(check)]
    kernels = {one.symptom.operator: one.symptom.kernel for one in sightings if one.symptom.kernel}
    operators = {one.symptom.operator for one in sightings if one.symptom.operator}
    causes = [_cause(one, kernels, operators) for one in sightings]
    shared = [_shared_condition(one.symptom, cause) for one, cause in zip(sightings, causes, strict=True)]
    kinds_of: dict[Key, set[Key]] = {}
    for cause, condition in zip(causes, shared, strict=True):
        kinds_of.setdefault(condition, set()).add(cause)
    keys = [
        condition if condition and len(kinds_of[condition]) >= _MANY_KERNELS else (one.symptom.kind, *cause)
        for one, cause, condition in zip(sightings, causes, shared, strict=True)
    ]
    wrong: dict[str, list[tuple[Symptom, Key]]] = {}
    for (_, symptom), key in zip(sightings, keys, strict=True):
        if symptom.kind == "wrong" and symptom.operator:
            wrong.setdefault(symptom.operator, []).append((symptom, key))
    groups: dict[Key, list[Sighting]] = {}
    for one, key in zip(sightings, keys, strict=True):
        akin = wrong.get(one.symptom.operator, ()) if one.symptom.kind == "raises" else ()
        groups.setdefault(next((own for other, own in akin if _explains(other, one.symptom)), key), []).append(one)
    defects = map(Defect, groups.values())
    return sorted(
        defects, key=lambda one: (DEFECT_KINDS.index(one.kind), -len(one.models), -len(one.checks), one.checks)
    )


def _cause(sighting: Sighting, kernels: dict[str, str], operators: set[str]) -> Key:
    symptom, area = sighting.symptom, sighting.check.id.partition("::")[0]
    place = symptom.operator or (area if area in _ONE_MECHANISM else sighting.function)
    if symptom.kind == "leak":  # one lost block shows on every gauge of memory
        return ("memory",) if "bytes more" in symptom.message else (error_words(symptom.message),)
    if symptom.kind == "lenient":
        return ("arguments",) if symptom.operator else (place,)
    if symptom.kind in ("raises", "missing") and re.match(r"\w+: ", symptom.message):
        words = _AFTER_A_KERNEL.sub(r"\1", error_words(symptom.message))
        return (words,) if _is_telling(symptom) else (words, place)
    if symptom.kind == "wrong" and not symptom.operator and re.search(r"it is \S+, not nan", symptom.message):
        return _LOST_NAN
    # The subcases of `rng` are named after samplers, most of which have no check of calls that could fail.
    named = symptom.subcase.partition(" ")[0].removesuffix("_")
    if symptom.kind == "wrong" and not symptom.operator and named and (named in operators or area == "rng"):
        return (named,)
    if symptom.kind != "wrong" or not symptom.operator:
        return (place,)
    length, dtype = facts.length_of(symptom.conditions), facts.value_of(symptom.conditions, "dtype")
    if length and facts.dtype_class(dtype) in ("half", "autocast"):
        return _LONG_SUMS
    if length >= _LONG:
        return _LONG_LOOPS
    if "non-finite" in symptom.conditions and "not nan" in symptom.message:
        return _LOST_NAN
    if symptom.effect == "device":
        return _ELSEWHERE
    kernel = _KERNEL_ENDS.sub("", (symptom.kernel or kernels.get(place, place)).removeprefix("linalg."))
    # One template usually serves every number of dimensions, and both ends of an order.
    return ("a product" if kernel in _PRODUCTS else re.sub(r"^linalg_|\dd", "", kernel).replace("min", "max"),)


def _shared_condition(symptom: Symptom, cause: Key) -> Key:
    """The condition by which it may have one cause with the symptoms of other kernels; empty if it has none."""
    special = sorted(_SHARED_CONDITIONS.intersection(symptom.conditions))
    if symptom.kind == "raises" and not _is_telling(symptom):
        return next((("raises", one) for one in _SPECIAL_FORMS if one in special), ())
    if symptom.kind not in ("wrong", "crash") or cause in (_LONG_LOOPS, _LOST_NAN, _ELSEWHERE):
        return ()
    if cause == _LONG_SUMS:
        return "wrong", "half"
    if "in-place" in special:
        return symptom.kind, "in-place"
    dtype = facts.dtype_class(facts.value_of(symptom.conditions, "dtype"))
    return (symptom.kind, *(special or [dtype])) if special or dtype else ()


def _is_telling(symptom: Symptom) -> bool:
    """Whether an error's words tell its cause from others. Any cause may run out of memory."""
    words = error_words(symptom.message)
    return ("::" in words or len(words.split()) >= _TELLING_WORDS) and "out of memory" not in words.lower()


def _explains(wrong: Symptom, raises: Symptom) -> bool:
    """Whether an operator's error follows from its wrong result: from a wrong shape, or from an option mishandled."""
    if any(one in raises.conditions for one in _SPECIAL_FORMS):
        return False
    if wrong.effect == "form" and " has shape " in wrong.message and not _shared_condition(wrong, ()):
        return True
    own, others = (
        {re.sub(r"^dtype=autocast.*", "autocast", fact) for fact in one.conditions} for one in (raises, wrong)
    )
    return own <= others and any(fact == "autocast" or fact.startswith("with:") for fact in own)
