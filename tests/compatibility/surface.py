"""Print the public surface of the torchvet that is imported, as JSON. Run it in that release's checkout.

Each release's output is kept beside this file, and every line of it must still hold.
"""

import inspect
import json
import os
import re
import subprocess
import sys
from importlib import import_module

import click

MODULES = {
    "torchvet": None,
    "torchvet.capabilities": None,
    "torchvet.checks": None,
    "torchvet.integrations.accelerate": ["make_accelerator"],
    "torchvet.integrations.lightning": ["trainer_kwargs", "fabric_kwargs"],
    "torchvet.integrations.ray": ["remote_options"],
}


def parameters(name, function):
    """A caller relies on each parameter's name, on its place, and on being allowed to leave it out."""
    listed = inspect.signature(function).parameters.values()
    yield f"{name} requires {[one.name for one in listed if one.default is one.empty]}"
    for place, one in enumerate(listed):
        yield f"{name} takes {one.name}" + ("" if one.kind is one.KEYWORD_ONLY else f" at {place}")


def python_names():
    for module_name, names in MODULES.items():
        module = import_module(module_name)
        for name in names or module.__all__:
            value, path = getattr(module, name), f"{module_name}.{name}"
            yield path
            is_ours = getattr(value, "__module__", "").startswith("torchvet")
            if is_ours and not (isinstance(value, type) and issubclass(value, Exception)):
                yield from parameters(path, value)
            for member, part in vars(value).items() if is_ours and isinstance(value, type) else ():
                if not member.startswith("_"):
                    yield f"{path}.{member}"
                    yield from parameters(f"{path}.{member}", part) if inspect.isfunction(part) else ()


def commands():
    from torchvet.cli.main import main

    for name, command in main.commands.items():
        for parameter in command.params:
            for flag in parameter.opts if isinstance(parameter, click.Option) else ["ARGUMENT"]:
                repeats = parameter.multiple or parameter.nargs == -1
                yield f"{name} {flag}" + " (flag)" * getattr(parameter, "is_flag", False) + " (repeats)" * repeats
                yield from [f"{name} {flag}"] * repeats  # what may come several times may come once
                yield from (f"{name} {flag} {choice}" for choice in getattr(parameter.type, "choices", ()))
        yield f"{name} requires {sum(one.required for one in command.params)} parameters"


def printed(*arguments):
    return subprocess.run([sys.executable, "-m", *arguments], capture_output=True, text=True, check=True).stdout


def surface():
    noxfile = os.environ.get("NOXFILE", "noxfile.py")
    collected = printed("torchvet", "check", "--backend=cpu", "--level=full", "--list", "-k", "not test_opinfo")
    return {
        "python": sorted(python_names()),
        "commands": sorted(commands()),
        "pytest": sorted(set(re.findall(r"--(?:vet-[a-z-]+|backend)", printed("pytest", "--help")))),
        "nox": sorted(re.findall(r"^[*-] (\S+)", printed("nox", "--list", "-f", noxfile), re.MULTILINE)),
        "checks": sorted(map("".join, re.findall(r"^conformance/(\w+)/\w+\.py(::.*)", collected, re.MULTILINE))),
        "faults": sorted(fault.name for fault in import_module("torchvet.sim.faults").catalogue()),
    }


if __name__ == "__main__":
    print(json.dumps(surface(), indent=0))
