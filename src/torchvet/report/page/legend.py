"""A sign and a meaning for everything that the page colours, so that no colour stands alone."""

from torchvet.results.operators import MEANINGS, Support
from torchvet.results.vocabulary import Outcome

# In the order of a list: what went wrong comes first.
OUTCOMES: dict[Outcome, tuple[str, str]] = {
    "crash": ("\N{HEAVY EIGHT POINTED RECTILINEAR BLACK STAR}", "the process died, or hit the memory cap"),
    "timeout": ("\N{WHITE CIRCLE WITH UPPER RIGHT QUADRANT}", "no progress, or over the ceiling"),
    "fail": ("\N{MULTIPLICATION X}", "a wrong answer, or an unexpected error"),
    "error": ("!", "torchvet's own fault"),
    "notrun": ("?", "the run ended first"),
    "unsupported": ("\N{CIRCLED DIVISION SLASH}", "the backend lacks it, or refuses it cleanly"),
    "skip": ("\N{RIGHT-POINTING DOUBLE ANGLE QUOTATION MARK}", "this machine cannot show it"),
    "pass": ("\N{CHECK MARK}", "the promise held; nothing else counts as a pass"),
}
TONES = {"good": OUTCOMES["pass"][0], "bad": OUTCOMES["fail"][0], "doubt": "?", "none": "\N{EN DASH}"}
TIER_TONES = {"earned": "good", "not earned": "bad", "not established": "doubt"}

_SUPPORT_SIGNS: dict[Support, str] = {
    "device": OUTCOMES["pass"][0],
    "unknown": "\N{WHITE CIRCLE}",
    "fallback": "F",
    "unsupported": OUTCOMES["unsupported"][0],
    "untested": "?",
    "wrong": OUTCOMES["fail"][0],
    "fatal": OUTCOMES["crash"][0],
}
SUPPORT = {support: (sign, MEANINGS[support]) for support, sign in _SUPPORT_SIGNS.items()}
