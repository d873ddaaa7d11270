"""The facts of a call: the words by which calls are matched with each other, and with a defect's conditions.

A call's line is its operator and then its facts, as in "linear dtype=float16 backward rank=2 with:bias over=256".
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from functools import cache
from typing import NamedTuple

# `over=N` says that the call's longest loop has more than N steps. Kernels switch near these.
LENGTHS = (64, 256, 1024, 4096, 16384, 65535)
HALVES = ("float16", "bfloat16")
# Facts that cannot be taken from a call without making it another.
FIXED = ("empty", "zero-dim", "cpu-operand", "mixed-dtypes", "tiny-values", "reads-its-target")
# No model makes such calls, so nothing is predicted from them.
UNUSUAL = {"invalid", "non-finite", "tiny-values"}
_WORDS = {
    "non-contiguous": "on tensors that are not contiguous",
    "non-finite": "with NaN or infinities among the inputs",
    "tiny-values": "on very small values",
    "empty": "on empty tensors",
    "zero-dim": "on tensors of no dimensions",
    "cpu-operand": "with an operand on the CPU",
    "mixed-dtypes": "on operands of different dtypes",
    "ignored-targets": "when some targets are ignored",
    "in-place": "in place",
    "reads-its-target": "when both operands are one tensor",
    "out": "with out=",
    "backward": "in the backward pass",
}


class Facts(NamedTuple):
    operator: str
    words: frozenset[str]

    def value(self, name: str) -> str:
        return value_of(self.words, name)

    def meets(self, conditions: Iterable[str]) -> bool:
        return self.words.issuperset(conditions)


@cache
def parse(line: str) -> Facts:
    """A call that is over one length is over the shorter ones too."""
    operator, *words = line.split() or [""]
    return Facts(operator, frozenset([*words, *(f"over={one}" for one in LENGTHS if one <= length_of(words))]))


def value_of(words: Iterable[str], name: str) -> str:
    return next((word.partition("=")[2] for word in words if word.startswith(f"{name}=")), "")


def length_of(words: Iterable[str]) -> int:
    return max((int(word[5:]) for word in words if word.startswith("over=") and word[5:].isdecimal()), default=0)


def dtype_class(dtype: str) -> str:
    """Dtypes that usually share their kernels."""
    if dtype.startswith("autocast"):
        return "autocast"
    return "half" if dtype in HALVES else "integers" if "int" in dtype else "complex" if "complex" in dtype else dtype


def in_words(conditions: Collection[str]) -> str:
    """Such as "in float16, with bias"; empty without conditions."""
    dtypes = sorted(word[6:] for word in conditions if word.startswith("dtype="))
    plain = [one for one in dtypes if not one.startswith("autocast")]
    forms = [f"in {' or '.join(plain)}"] * bool(plain) + ["under autocast"] * (len(plain) < len(dtypes))
    options = sorted(word[5:] for word in conditions if word.startswith("with:"))
    parts = [
        " or ".join(forms),
        *(f"into {word[5:]}" for word in conditions if word.startswith("into=")),
        f"with {' and '.join(options)}" * bool(options),
        *(words for fact, words in _WORDS.items() if fact in conditions),
        f"when a sum or a dimension has more than {length_of(conditions):,} elements" * bool(length_of(conditions)),
    ]
    return ", ".join(filter(None, parts))
