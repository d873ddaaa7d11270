"""What a device's name says about it. Adapters such as DirectML's and XPU's cannot tell a device's kind."""

import re

_KINDS_BY_NAME = {
    "software": r"basic render|llvmpipe|swiftshader|\bwarp\b",
    "discrete": r"geforce|quadro|\brtx\b|tesla|\brx\b|radeon.* pro\b|instinct|arc\S* (pro )?[ab]\d|data center",
    "integrated": r"\bu?hd graphics|iris|adreno|mali|(radeon|intel|arc)\S* graphics|vega \d+ graph|\b\d{3}[mvt]\b",
}


def kind_by_name(name: str) -> str | None:
    return next((kind for kind, pattern in _KINDS_BY_NAME.items() if re.search(pattern, name, re.IGNORECASE)), None)


def names_hardware(name: str) -> bool:
    words = re.search(r"\b([gnthx]pu|mlu|cuda|mps|musa|dml|nvidia|radeon|ascend|gaudi)\b", name, re.IGNORECASE)
    return bool(words) or kind_by_name(name) in ("discrete", "integrated")
