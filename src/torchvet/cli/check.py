"""`torchvet check`: the same run as `pytest --backend`, whatever the folder's pytest settings are."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import click
from click.core import ParameterSource

from torchvet.cli import options
from torchvet.errors import TorchvetError
from torchvet.options import BACKEND, CHECK, LIMITS, OUT, RAY

# pytest's name for each option of ours that is not simply --vet-NAME.
_PYTEST_NAMES = {
    **{plural: f"--vet-{name}" for name, plural in options.PLURALS.items()},
    "keyword": "-k",
    "markers": "-m",
    "junitxml": "--junitxml",
    "exitfirst": "--exitfirst",
    "verbose": "--verbose",
    "pdb": "--pdb",
    "list_only": "--collect-only",
}
_RESUMED = (
    *("backends", "checks", "areas", "level", "shard", "keyword", "markers", "seed", "fill_memory"),
    *("timeout", "startup_timeout", "max_memory", "baseline", "reruns", "require_tier"),
)


@click.command()
@click.argument("checks", nargs=-1)
@options.declared(BACKEND, *CHECK, RAY, *LIMITS)
@click.option("-k", "keyword", metavar="EXPR", help="Only checks that match, as in pytest.")
@click.option("--junitxml", metavar="FILE", help="Also write JUnit XML.")
@options.out(options.RESULTS_FOLDER / "check.jsonl", OUT.help, "FILE")
@click.option("--list", "list_only", is_flag=True, help="List the selected checks, and run none.")
@click.option("-x", "--exitfirst", is_flag=True, help="Stop at the first failure.")
@click.option("-v", "--verbose", is_flag=True, help="Print a line for each check.")
@click.option("--pdb", is_flag=True, help="Debug failures; implies --no-isolation.")
def check(**chosen: Any) -> None:
    """Check backends for correctness.

    CHECKS are ids of checks, parts of the suite, or files of your own checks. Default: the whole suite.
    """
    if chosen["ray"] == "":  # as from a variable that is not set; it must not mean this machine
        raise TorchvetError("--ray needs an address")
    is_rerun = chosen["checks"] and all("::" in name for name in chosen["checks"])
    if is_rerun and click.get_current_context().get_parameter_source("out") == ParameterSource.DEFAULT:
        chosen["out"] = options.RESULTS_FOLDER / "rerun.jsonl"  # the whole run's results stay in place
    if chosen["resume"] and chosen["out"].is_file() and chosen["out"].stat().st_size:
        from torchvet.results.privacy import with_names
        from torchvet.results.reader import read_results
        from torchvet.results.text import map_text

        earlier = map_text(read_results(chosen["out"]).runs[-1].start.options, with_names)
        not_given = [name for name in _RESUMED if chosen.get(name) in (None, ()) or chosen[name] is False]
        chosen |= {name: earlier.get(name) for name in not_given}
    raise SystemExit(run_checks(**chosen))


class _PartOfRun:
    """A plugin by which `torchvet run` names the backends that no one asked for."""

    def __init__(self, unasked: Sequence[str]) -> None:
        self.__name__, self.unasked = "torchvet-unasked", unasked


def run_checks(
    backends: Sequence[str] | None,
    checks: Sequence[str] | None = None,
    unasked: Sequence[str] | None = None,
    **chosen: Any,
) -> int:
    import pytest

    from torchvet import pytest_entry
    from torchvet.bundled import PYTEST_INI

    arguments = [
        "-c",
        str(PYTEST_INI),
        "--rootdir=.",
        "--noconftest",
        "-pno:cacheprovider",
        "--no-header",
        "-rN",
    ]
    if chosen.get("list_only"):
        arguments.append("--quiet")
    plugins: list[object] = [pytest_entry]
    if unasked is not None:
        arguments += ["--quiet", "--tb=no"]
        plugins.append(_PartOfRun(unasked))
    for name, value in {"backends": backends or ["all"], **chosen}.items():
        flag = _PYTEST_NAMES.get(name, f"--vet-{name.replace('_', '-')}")
        if value is True:
            arguments.append(flag)
        elif value is not None and value is not False and value != "":
            arguments += [f"{flag}={one}" for one in (value if isinstance(value, list | tuple) else [value])]
    os.environ.update(PYTEST_ADDOPTS="", PYTEST_PLUGINS="", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    return int(pytest.main([*arguments, *(checks or ())], plugins=plugins))
