"""The plugin that every pytest run in the environment loads. It does nothing unless a backend is named."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest

from torchvet.errors import TorchvetError
from torchvet.options import BACKEND, BENCH, CHECK, LIMITS, OUT, RAY, Option


def pytest_addoption(parser: pytest.Parser) -> None:
    for option in (BACKEND, *CHECK, RAY, OUT, *LIMITS, *BENCH):
        _add(parser, f"--vet-{option.name}", option)


def _add(parser: pytest.Parser, flag: str, option: Option) -> None:
    settings: dict[str, Any] = {"action": "store_true"}
    if option.kind is not bool:
        settings = {"type": option.kind} if isinstance(option.kind, type) else {"choices": option.kind}
        settings |= {
            "action": "append" if option.repeats else "store",
            "metavar": option.metavar,
            "default": option.default,
        }
    words = "With --benchmark-only. " * (option in BENCH) + option.help + " Repeatable." * option.repeats
    group = parser.getgroup("torchvet", "conformance of PyTorch device backends")
    group.addoption(flag, dest=f"vet_{option.name.replace('-', '_')}", help=words, **settings)


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(args: list[str], parser: pytest.Parser) -> Generator[None]:
    """Offer `--backend` only where it is used and free: many projects define an option of that name."""
    yield
    if any(arg.partition("=")[0] in ("--backend", "--help", "-h") for arg in args):
        _, unknown = parser.parse_known_and_unknown_args(["--backend=x"])
        if unknown:
            _add(parser, "--backend", BACKEND)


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
            from torchvet.plugin.fleet_run import FleetRun

            config.pluginmanager.register(FleetRun(config), "torchvet-run")
        elif getattr(config.option, "benchmark_only", False):
            for gate in ("require-tier", "baseline", "update-baseline"):
                if getattr(config.option, f"vet_{gate.replace('-', '_')}"):
                    raise TorchvetError(f"--vet-{gate} needs the checks, and --benchmark-only runs none")
            from torchvet.plugin.benchmarks import BenchmarkRun

            config.pluginmanager.register(BenchmarkRun(config), "torchvet-run")
        else:
            from torchvet.plugin.parent import ConformanceRun

            config.pluginmanager.register(ConformanceRun(config), "torchvet-run")
    except TorchvetError as error:
        raise pytest.UsageError(str(error)) from None
