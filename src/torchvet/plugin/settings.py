"""A run's options, checked and in one place."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from torchvet.backend.registry import Spec
from torchvet.errors import TorchvetError
from torchvet.results.commands import RERUN_OPTIONS, rerun_command
from torchvet.results.paths import anonymous
from torchvet.results.vocabulary import LEVELS, Level
from torchvet.runner.messages import Check
from torchvet.runner.targets import Shard, Targets
from torchvet.worker.limits import Limits


@dataclass(frozen=True)
class Settings:
    backends: list[str]
    arguments: list[str]
    targets: Targets
    areas: list[str]
    level: Level
    shard: Shard | None
    limits: Limits
    seed: int
    fills_memory: bool
    reruns: int
    jobs: int
    isolated: bool
    shows_output: bool
    out: Path | None
    baseline: Path | None
    required_tiers: list[str]
    # Under `torchvet run`: the backends that no one asked for, whose defects do not fail the run.
    unasked: Sequence[str] | None
    option: Any

    @classmethod
    def of(cls, config: pytest.Config) -> Settings:
        option = config.option
        # Without arguments pytest falls back on `testpaths`, which are the user's tests and not checks.
        arguments = list(config.args) if config.args_source == pytest.Config.ArgsSource.ARGS else []
        debugging = getattr(option, "usepdb", False) or getattr(option, "trace", False)
        isolated = not (option.vet_no_isolation or debugging)
        if option.vet_reruns < 0:
            raise TorchvetError(f"the number of reruns must be 0 or more, not {option.vet_reruns}")
        if option.vet_reruns and not isolated:
            raise TorchvetError("a rerun needs a fresh worker, and without isolation there is none")
        if option.vet_jobs < 1:
            raise TorchvetError(f"the number of jobs must be 1 or more, not {option.vet_jobs}")
        if option.vet_jobs > 1 and not isolated:
            raise TorchvetError("several jobs need workers, and without isolation there are none")
        if option.vet_ray is not None and (option.vet_jobs > 1 or not isolated):
            raise TorchvetError(
                "a fleet has one worker for each device, so it takes no --jobs and cannot go without isolation"
            )
        return cls(
            backends=option.vet_backend,
            arguments=arguments,
            targets=Targets(arguments),
            areas=option.vet_area or [],
            level=option.vet_level,
            shard=None if option.vet_shard is None else Shard.parse(option.vet_shard),
            limits=Limits.of(option.vet_timeout, option.vet_startup_timeout, option.vet_max_memory),
            seed=option.vet_seed,
            fills_memory=option.vet_fill_memory,
            reruns=option.vet_reruns,
            jobs=option.vet_jobs,
            isolated=isolated,
            shows_output=getattr(option, "capture", "no") == "no",
            out=Path(option.vet_out) if option.vet_out else None,
            baseline=Path(option.vet_baseline) if option.vet_baseline else None,
            required_tiers=option.vet_require_tier or [],
            unasked=getattr(config.pluginmanager.get_plugin("torchvet-unasked"), "unasked", None),
            option=option,
        )

    def selects(self, check: Check, nodeid: str) -> bool:
        deep_enough = LEVELS.index(check.level) <= LEVELS.index(self.level) or self.targets.names(check, nodeid)
        return deep_enough and self.targets.selects(check, nodeid) and (not self.areas or check.area in self.areas)

    def rerun(self, spec: Spec) -> list[str]:
        """The command that reruns a check, but for the check's id."""
        return rerun_command(str(spec), self._rerun_options())

    def _rerun_options(self) -> dict[str, Any]:
        return {name: getattr(self.option, f"vet_{name}") for name in RERUN_OPTIONS}

    def recorded(self, specs: Sequence[Spec]) -> dict[str, Any]:
        """The `options` of the `run` record, from which `torchvet check --resume` repeats the selection."""
        return {
            # Not `all`: a device that has died since must not drop out of a resumed run.
            "backends": [anonymous(str(spec)) for spec in specs],
            "checks": [anonymous(argument) for argument in self.arguments],
            "areas": self.areas,
            "level": self.level,
            "shard": self.shard and str(self.shard),
            "keyword": self.option.keyword,
            "markers": self.option.markexpr,
            "reruns": self.reruns,
            "jobs": self.jobs,
            **({} if self.option.vet_ray is None else {"fleet": True}),
            "isolated": self.isolated,
            "baseline": self.baseline and anonymous(str(self.baseline)),
            "require_tier": self.required_tiers,
            **self._rerun_options(),
        }
