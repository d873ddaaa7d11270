"""Writing rules, without losing what was there."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from pathlib import Path

from torchvet.errors import TorchvetError
from torchvet.results import places
from torchvet.results.writing import replace_file, require_writable
from torchvet.selection.deriving import identity
from torchvet.selection.rules import FORMAT, DeviceRules, Rules, read_rules
from torchvet.selection.schema import plain


def require_rules_path(out: Path | None) -> list[DeviceRules]:
    """Raise now if rules cannot go there, or to the default place. Returns those that it holds."""
    path = out or places.default_rules()
    require_writable(path)
    try:
        return read_rules(path).devices if path.is_file() and path.stat().st_size else []
    except TorchvetError as error:
        raise TorchvetError(f"{error}. It is left as it is: move it away, or write elsewhere") from error


def save(devices: Sequence[DeviceRules], out: Path | None) -> Path:
    """The default file gathers the devices of many runs. A file that is named holds just these."""
    earlier = require_rules_path(out)
    merged = {identity(device): device for device in (*(() if out else earlier), *devices)}
    text = json.dumps(plain(Rules(FORMAT, list(merged.values()))), indent=2, ensure_ascii=False)
    # A measured point on each line, in place of five.
    text = re.sub(r'\{\n +("size": .*),\n +(.*),\n +(.*)\n +\}', r"{\1, \2, \3}", text)
    path = out or places.default_rules()
    replace_file(path, text + "\n")
    return path
