"""Print the catalogue as JSON Lines, for people and for processes that must not import torch."""

import json

from torchvet.sim.faults import catalogue

for fault in catalogue():
    print(json.dumps({key: getattr(fault, key) for key in ("name", "area", "summary", "profile", "report")}))
