"""The commands about the user's own program: `exec` and `doctor`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from torchvet.bench.plan import checked_job
from torchvet.cli import options
from torchvet.errors import TorchvetError
from torchvet.launcher.script import Script
from torchvet.options import LIMITS
from torchvet.results.vocabulary import MODES, PRECISIONS

STEPS = 54
_ONE_BACKEND = click.option(
    "--backend", required=True, metavar="B", help="A name (xpu), a name and index (dml:1), or a .py file."
)


@click.command("exec", context_settings={"allow_interspersed_args": False})
@_ONE_BACKEND
@click.option(
    "--results",
    multiple=True,
    metavar="PATH",
    help="Results whose defects to work round. Default: those that `torchvet run` saved. Repeatable.",
)
@click.option("--on-cpu", multiple=True, metavar="OPERATOR", help="Always run this operator on the CPU. Repeatable.")
@click.argument("words", nargs=-1, metavar="-- SCRIPT.py [ARGS]...", type=click.UNPROCESSED)
def execute(backend: str, results: tuple[str, ...], on_cpu: tuple[str, ...], words: tuple[str, ...]) -> None:
    """Run a script that was written for CUDA on another backend, and work round its defects.

    In the script's place, -m MODULE runs a module.
    """
    from torchvet.backend.registry import parse_spec
    from torchvet.launcher.start import Settings, start

    # Absolute, for the processes that the script spawns after it has changed its folder.
    spec, files = parse_spec(backend), [str(Path(one).expanduser().absolute()) for one in results]
    name = backend.replace(spec.source, str(Path(spec.source).absolute()), 1) if spec.is_file else backend
    start(Settings(name, files or None, list(on_cpu)), Script.parse(words))


@click.command()
@click.argument("words", nargs=-1, required=True, metavar="JOB | -- SCRIPT.py [ARGS]...")
@_ONE_BACKEND
@click.option(
    "--steps", type=click.IntRange(min=18), default=STEPS, show_default=True, metavar="N", help="Steps in each phase."
)
@click.option(
    "--slow",
    type=click.FloatRange(min=0, min_open=True),
    default=10.0,
    show_default=True,
    metavar="S",
    help="Seconds from which a first batch, a first step or a stall is a finding.",
)
@click.option("--precision", type=click.Choice(PRECISIONS), default=PRECISIONS[0], show_default=True)
@click.option("--mode", type=click.Choice(MODES), default=MODES[0], show_default=True)
@options.declared(*LIMITS)
@options.out(options.RESULTS_FOLDER / "doctor.jsonl", "The results file.", "FILE")
def doctor(
    words: tuple[str, ...], backend: str, steps: int, slow: float, precision: str, mode: str, out: Path, **limits: Any
) -> None:
    """Find out why a job or a script freezes, leaks or goes wrong on a device.

    A JOB is a built-in model, hf:NAME, or FILE.py:FUNC. FUNC returns a torchvet.Workload, or a LightningModule with
    its loaders.
    """
    from torchvet.doctor.job_process import Subject
    from torchvet.doctor.run import run_doctor
    from torchvet.results.writer import require_results_path
    from torchvet.worker.discovery import expand
    from torchvet.worker.limits import Limits

    if backend.strip().lower() == "all":
        raise TorchvetError("the doctor examines one device: name it, as in --backend dml:1")
    name: str | list[str]
    if len(words) > 1 or words[0].lower().endswith(".py") or words[0] == "-m":
        name = Script.parse(words).words
        if (precision, mode) != (PRECISIONS[0], MODES[0]):
            raise TorchvetError("--precision and --mode are for jobs: a script chooses those itself")
    else:
        name = checked_job(words[0])
    chosen = Limits.of(**limits)
    require_results_path(out)
    [spec] = expand([backend], chosen, click.echo)
    status = run_doctor(Subject(name, steps, precision, mode), spec, chosen, slow, out, click.echo)
    click.echo(f"Results: {out}")
    raise SystemExit(status)
