"""Symptoms from a check's message, for what no single call shows and for the results of earlier releases."""

from __future__ import annotations

import re
from collections.abc import Iterable

from torchvet.results import facts
from torchvet.results.cases import Case, case_of
from torchvet.results.records import Symptom
from torchvet.results.vocabulary import DefectKind, Outcome

_ERROR = re.compile(r"(?:^|: )((?:\w+(?:Error|Exception|Found|Supported)|Unsupported\w*)(?:: .*|$))")
_REFUSAL = re.compile(
    r"^blocked by .*?, which the backend refuses: (.*?)(?: \(in .*)?$|^the backend refuses .*?: (\w+Error: .*)"
)
# What a call's message says after the call. The first two groups are errors.
_ABOUT_A_CALL = re.compile(r": it raises (.*)|: it is (accepted)|: ((?:the |output |there |x\d|out\d? ).*)")
_DTYPE = r"(?:torch\.|cpu)?(?:b?float\d*|half|double|long|u?int\d*|bool)(?:tensor|type)?"
_VARYING = re.compile(rf"\S*[/\\]\S*|\b(?:{_DTYPE}|b?[fsu]\d+|0x\w+|\d\w*)\b", re.IGNORECASE)
_FORMS = {"backward": "backward", "out": "out", "in_place": "in-place", "non_finite": "non-finite"}
_NAMESPACES = ("linalg", "fft", "special", "masked", "signal.windows", "sparse")
_MOST_WORDS = 14
# Other spellings of an operator, which reach the same kernel.
_SPELLINGS = {
    "to": "float double half bfloat16 long int short char byte bool type type_as",
    "pow": "__pow__ __ipow__",
    "eq": "__eq__",
    "ne": "__ne__ not_equal",
    "div": "divide true_divide",
    "mul": "multiply",
    "sub": "subtract",
    "neg": "negative",
    "abs": "absolute",
    "floor_divide": "__floordiv__",
    "bitwise_and": "__and__ __iand__",
    "bitwise_or": "__or__ __ior__",
    "bitwise_xor": "__xor__",
    "bitwise_not": "__invert__",
    "all": "_is_all_true",
    "cat": "concat concatenate",
    "clamp": "clip",
    "transpose": "swapaxes swapdims",
    "movedim": "moveaxis",
    "linalg.inv": "inverse",
    **{f"linalg.{name}": name for name in ("det", "slogdet", "matrix_power")},
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
}
_USUAL_NAMES = {other: name for name, others in _SPELLINGS.items() for other in others.split()}


def operator_name(entry: str) -> str:
    """The function's own name, from that of an entry of OpInfo or of a recorded call."""
    entry = entry.removeprefix("nn.functional.").removeprefix("torch.").removeprefix("ops.").removeprefix("aten.")
    space = next((f"{one}." for one in _NAMESPACES if entry.startswith(f"{one}.")), "")
    name = space + entry.removeprefix(space).partition(".")[0]
    return _USUAL_NAMES.get(name, name)


def error_words(message: str) -> str:
    """What stays the same in an error when sizes, dtypes and paths change."""
    words = re.findall(r"[^\W\d][\w:]*\w|\w", _VARYING.sub(" ", message.partition("\n")[0]))
    return " ".join(words[:_MOST_WORDS])


def from_message(check_id: str, outcome: Outcome, message: str, script: str = "", subcase: str = "") -> list[Symptom]:
    """Empty if the check shows no defect of its own, as when it only lacks a capability."""
    line, case = message.partition("\n")[0], case_of(check_id)
    kind: DefectKind
    if outcome == "unsupported":
        if not (refusal := _REFUSAL.match(line)):
            return []
        kind, line = "missing", refusal[1] or refusal[2]
    elif outcome in ("crash", "timeout"):
        kind = "crash" if outcome == "crash" else "hang"
    elif outcome != "fail":
        return []
    elif script and (about := _ABOUT_A_CALL.search(line)):
        kind, line = "raises" if about[1] else "lenient" if about[2] else "wrong", about[1] or line[about.start() + 2 :]
    elif (error := _ERROR.search(line)) and not error[1].startswith("AssertionError"):
        kind, line = "raises", error[1]
    else:
        kind = _kind_of_assertion(check_id, line)
    # A script begins with its call.
    called = re.match(r"# ([\w.]+)\(", script)
    operator = operator_name(case.operator if case else called[1] if called else "")
    conditions = _guessed_conditions(case, script.partition("\n")[0]) if operator else []
    return [
        Symptom(kind=kind, message=line, subcase=subcase, operator=operator, conditions=conditions, reproducer=script)
    ]


def _kind_of_assertion(check_id: str, line: str) -> DefectKind:
    area, _, name = check_id.partition("::")
    if "more with each step" in line or area == "leaks":
        return "leak"
    if "DID NOT RAISE" in line or name.partition("[")[0].endswith(("_is_an_error", "_is_refused")):
        return "lenient"
    # A call that falls back to the CPU has the right answer, and lacks a kernel.
    return "hang" if area == "freezes" or "still blocked" in line else "missing" if "_falls_back" in name else "wrong"


def _guessed_conditions(case: Case | None, call: str) -> list[str]:
    dtype = (case and case.dtype) or next(iter(re.findall(r"(\w+)\[[\d, ]*\]", call)), "float32")
    found = {
        f"dtype={dtype}": dtype != "float32",
        "backward": call.endswith("backward") or ") backward " in call,
        "non-contiguous": bool(re.search(r" on \w+ tensors|permuted|sliced|broadcast\b", call)),
        "empty": bool(re.search(r"\w\[(\d+, )*0[],]", call)),
        "zero-dim": bool(re.match(r"# [\w.]+\(\w+\[\]", call)),
        "invalid": bool(case and case.form == "errors"),
    }
    form = [_FORMS[case.form]] if case and case.form in _FORMS else []
    return sorted({*form, *(fact for fact, holds in found.items() if holds)})


def fingerprints(symptoms: Iterable[Symptom]) -> list[str]:
    """They hold no sizes or values, so that another seed or machine gives the same."""
    found = set()
    for symptom in symptoms:
        if symptom.kind == "hang":  # on a busy machine, time runs out in another call
            found.add("hang")
        elif symptom.calls:
            dtypes = {facts.dtype_class(facts.parse(line).value("dtype")) for line in symptom.calls}
            found |= {f"{symptom.kind}: {symptom.operator} in {dtype}" for dtype in dtypes}
        elif symptom.subcase or symptom.kind not in ("raises", "missing", "wrong"):
            found.add(f"{symptom.kind}: {symptom.subcase}".removesuffix(": "))
        else:  # of a wrong answer, only the name of what is wrong
            subject = re.split(r" is wrong in |: at \[", symptom.message)[0]
            found.add(f"{symptom.kind}: {error_words(subject)}")
    return sorted(found)
