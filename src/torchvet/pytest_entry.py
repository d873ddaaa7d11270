"""The plugin that every pytest run in the environment loads. It does nothing unless a backend is named."""

from __future__ import annotations

from collections.abc import Generator

import pytest

from torchvet.errors import TorchvetError
from torchvet.results.vocabulary import AREAS, CONDITIONS, LEVELS, MODES, PRECISIONS, TIERS

_BACKEND_HELP = "check this backend: a name (xpu), a name and index (dml:1), an adapter's .py file, or all"


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("torchvet", "conformance of PyTorch device backends").addoption
    add("--vet-backend", action="append", dest="vet_backend", metavar="B", help=_BACKEND_HELP)
    add("--vet-area", action="append", choices=AREAS, metavar="AREA", help="run only this area; repeatable")
    add("--vet-level", choices=LEVELS, default="standard", help="how deep to go (default: standard)")
    add("--vet-shard", metavar="I/N", help="run only the Ith of N parts of what is selected")
    add("--vet-ray", metavar="ADDRESS", help="run the checks on the nodes of this Ray cluster")
    add("--vet-out", metavar="FILE", help="write a results file")
    add("--vet-resume", action="store_true", help="run only what the results file lacks")
    add(
        "--vet-timeout",
        type=float,
        metavar="S",
        help="seconds a check may go without progress (default: 120)",
    )
    add("--vet-startup-timeout", type=float, metavar="S", help="the same while loading (default: 5 timeouts)")
    add("--vet-max-memory", metavar="SIZE", help="cap for a worker and its children (default: 3/5 of RAM)")
    add("--vet-baseline", metavar="FILE", help="fail only where outcomes differ from this baseline")
    add("--vet-update-baseline", action="store_true", help="write the outcomes to the baseline")
    add(
        "--vet-update-for",
        action="append",
        choices=CONDITIONS,
        help="update the baseline only for this one as it is here",
    )
    add(
        "--vet-reruns",
        type=int,
        default=0,
        metavar="N",
        help="rerun an unexpected result up to N times, to name flakes",
    )
    add("--vet-require-tier", action="append", choices=TIERS, help="fail unless this tier is earned")
    add("--vet-seed", type=int, default=0, metavar="N", help="vary the checks' random inputs (default: 0)")
    add("--vet-no-isolation", action="store_true", help="run in this process, unsupervised; --pdb implies it")
    add("--vet-workload", action="append", metavar="W", help="with --benchmark-only: a built-in name or FILE.py:FUNC")
    add("--vet-mode", action="append", choices=MODES, help="with --benchmark-only (default: training)")
    add("--vet-precision", action="append", choices=PRECISIONS, help="with --benchmark-only (default: float32)")
    add("--vet-sizes", metavar="N,N", help="with --benchmark-only: time just these sizes")
    add("--vet-budget", type=float, metavar="S", help="with --benchmark-only: seconds a backend")
    add("--vet-full", action="store_true", help="with --benchmark-only: every workload and mode, over whole ladders")


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(args: list[str], parser: pytest.Parser) -> Generator[None]:
    """Offer `--backend` only where it is used and free: many projects define an option of that name."""
    yield
    if any(arg.partition("=")[0] in ("--backend", "--help", "-h") for arg in args):
        _, unknown = parser.parse_known_and_unknown_args(["--backend=x"])
        if unknown:
            group = parser.getgroup("torchvet")
            group.addoption("--backend", action="append", dest="vet_backend", metavar="B", help=_BACKEND_HELP)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    if config.option.vet_backend and hasattr(config.option, "numprocesses"):
        # Checks would fight over the device, so xdist stays off.
        config.option.numprocesses, config.option.dist = 0, "no"
    return (yield)


def pytest_configure(config: pytest.Config) -> None:
    if not config.option.vet_backend or config.option.showfixtures:
        return
    try:
        if config.option.vet_ray is not None:
            if getattr(config.option, "benchmark_only", False):
                raise TorchvetError("pytest-benchmark cannot time a fleet; use `torchvet bench --ray`")
            from torchvet.fleet.checking import FleetRun

            config.pluginmanager.register(FleetRun(config), "torchvet-run")
        elif getattr(config.option, "benchmark_only", False):
            from torchvet.plugin.benchmarking import BenchmarkRun

            config.pluginmanager.register(BenchmarkRun(config), "torchvet-run")
        else:
            from torchvet.plugin.parent import ConformanceRun

            config.pluginmanager.register(ConformanceRun(config), "torchvet-run")
    except TorchvetError as error:
        raise pytest.UsageError(str(error)) from None
