"""Run the `check_` functions of the named scenarios, and print a JSON line of name and error for each."""

import json
import sys
import traceback
import warnings
from importlib import import_module

import torchvet

if __name__ == "__main__":
    torchvet.get_backend("sim")
    warnings.filterwarnings("error", message=".*fall back")
    for scenario in sys.argv[1:]:
        for name, check in list(vars(import_module(scenario)).items()):
            if name.startswith("check_"):
                try:
                    check()
                    error = ""
                except BaseException:
                    error = traceback.format_exc()
                print(json.dumps([f"{scenario}.{name}", error]), flush=True)
