"""Sessions for torchvet's own tests, and one conformance session for each backend.

TORCHVET_TORCH sets the torch to install, such as "torch==2.4.1", and TORCHVET_TORCH_INDEX where to get it.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import nox
from nox.command import CommandFailed

nox.needs_version = ">=2024.4.15"
nox.options.sessions = ["lint", "types", "tests"]
# A session that cannot run must not look like one that passed.
nox.options.error_on_missing_interpreters = True

ADAPTERS = sorted(path.stem for path in Path(__file__).with_name("backends").glob("*.py"))
# These come with a torch of the vendor's own, which must never be replaced.
VENDOR_STACKS = ("npu", "mlu", "musa", "hpu")
EXTRAS = ("dml", "opencl", "torchax", "vulkan", "xla")
# These extras fix the version of torch, and so need an environment of their own.
OWN_TORCH = ("dml", "opencl", "torchax", "xla")
INDEXES = {"xpu": "https://download.pytorch.org/whl/xpu", "rocm": "https://download.pytorch.org/whl/rocm7.1"}
if sys.platform == "win32":  # there PyPI's torch has no CUDA
    INDEXES["cuda"] = "https://download.pytorch.org/whl/cu126"
DIRECTML_PYTHONS = ("3.12", "3.11", "3.10")
# The backends of the matrix in reports/.
PUBLISHED = ("cpu", "lazy", "vulkan", "xla", "torchax", "opencl", "sim", "dml")
# Backends whose baseline is of level quick. Above it, torchax compiles for hours and opencl refuses nearly all.
EARLY = ("opencl", "torchax")
WINE = Path(__file__).with_name("scripts") / "wine"
XLA_ON_THE_CPU = {"PJRT_DEVICE": "CPU", "CPU_NUM_DEVICES": "2"}
# For checks only: xla compiles thousands of tiny graphs, and would spend most of its time optimising them.
XLA_UNOPTIMISED = {"XLA_FLAGS": "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"}


def install(session: nox.Session, extra: str = "", index: str | None = None) -> None:
    index = os.environ.get("TORCHVET_TORCH_INDEX", index)
    torch = os.environ.get("TORCHVET_TORCH")
    if (torch or index) and extra not in OWN_TORCH:
        session.install(torch or "torch", *(["--index-url", index] if index else []))
    session.install("-e", f".[{extra}]" if extra else ".")


def install_without_torch(session: nox.Session, *, into_active: bool = False) -> None:
    dependencies = nox.project.load_toml("pyproject.toml")["project"]["dependencies"]
    for arguments in ([name for name in dependencies if not name.startswith("torch")], ["--no-deps", "-e", "."]):
        if into_active:  # `session.install` refuses that; but only it heeds --no-install there
            session.run_install("python", "-m", "pip", "install", "--quiet", *arguments, external=True)
        else:
            session.install(*arguments)


def add_frameworks(session: nox.Session) -> None:
    """Lightning and Accelerate, in versions that leave the installed torch alone."""
    query = "from importlib.metadata import version; print('torch==' + version('torch'), end='')"
    try:
        if torch := session.run_install("python", "-c", query, silent=True):  # None under --no-install
            session.install(str(torch), "-e", ".[accelerate,lightning]")
    except CommandFailed:
        session.warn("Lightning and Accelerate could not be installed; their checks will be skipped")


def directml_python() -> str | None:
    """The newest interpreter here that torch-directml has wheels for, or None for the running one."""
    if "{}.{}".format(*sys.version_info) in DIRECTML_PYTHONS:
        return None
    for version in DIRECTML_PYTHONS:
        for command in ([f"python{version}"], ["py", f"-{version}"]):
            if shutil.which(command[0]) and subprocess.run([*command, "-V"], capture_output=True).returncode == 0:
                return version
    return None  # pip will refuse, and the session records that


def add_conformance_session(name: str) -> None:
    def conformance(session: nox.Session) -> None:
        if name in VENDOR_STACKS:
            install_without_torch(session, into_active=True)
        elif name in EXTRAS:
            try:
                install(session, name)
            except CommandFailed:
                session.warn(f"pip has no {name} package for this system; recording the backend as unavailable")
                install_without_torch(session)
            else:
                add_frameworks(session)
        else:
            install(session, index=INDEXES.get(name))
            add_frameworks(session)
        # A backend among the extra arguments, such as dml:1, takes the place of the default device.
        named = any(argument.partition("=")[0] in ("--backend", "--vet-backend") for argument in session.posargs)
        defaults = [*([] if named else [f"--vet-backend={name}"]), f"--vet-out=torchvet-results/{name}.jsonl"]
        session.run("python", "-m", "pytest", *defaults, *session.posargs, external=True)

    conformance.__doc__ = f"Check {name}{' in the active environment' if name in VENDOR_STACKS else ''}."
    nox.session(
        name=f"conformance-{name}",
        python=directml_python() if name == "dml" else None,
        venv_backend="none" if name in VENDOR_STACKS else None,
    )(conformance)


for backend in (*ADAPTERS, "rocm"):
    add_conformance_session(backend)


def wine_python(session: nox.Session) -> list[str]:
    """Build the kit unless it is there, and return the command that runs its Windows Python."""
    if sys.platform != "linux":
        session.error("The Wine kit needs Linux. On Windows, run `nox -s conformance-dml`.")
    kit = os.environ.get("TORCHVET_WINE_KIT", str(session.cache_dir / "wine"))
    session.install("uv")
    session.run(str(WINE / "build"), kit, external=True)
    return [str(WINE / "enter"), kit, "python"]


@nox.session(name="conformance-dml-wine")
def conformance_dml_wine(session: nox.Session) -> None:
    """Check the real DirectML under Wine, in software, against its baseline; and write the report."""
    python, out = wine_python(session), "torchvet-results/dml-wine.jsonl"
    defaults = ["--vet-backend=dml", f"--vet-out={out}", "--vet-baseline=reports/baselines/dml-wine.json"]
    try:
        session.run(*python, "-m", "pytest", *defaults, *session.posargs, external=True)
    finally:
        if Path(out).is_file():
            session.run(*python, "-m", "torchvet", "report", "--out=torchvet-results/dml-wine", out, external=True)


@nox.session
def wine(session: nox.Session) -> None:
    """Run Windows Python with DirectML under Wine, as in `-- -m torchvet devices`."""
    session.run(*wine_python(session), *session.posargs, external=True)


@nox.session
def tests(session: nox.Session) -> None:
    """Test torchvet itself."""
    install(session, "test")
    session.run("python", "-m", "pytest", *session.posargs)


@nox.session
def long(session: nox.Session) -> None:
    """Run the tests that take long: the bench, `torchvet run`, the stand-ins, and wrong answers in every command."""
    install(session, "test")
    session.run("python", "-m", "pytest", "tests/long", *session.posargs)


@nox.session
def coverage(session: nox.Session) -> None:
    """Measure the branch coverage of the tests, child processes included."""
    install(session, "test")
    session.run("coverage", "erase")
    # A worker that is killed writes nothing, so the figure is a lower bound.
    session.run(
        "coverage",
        "run",
        "-m",
        "pytest",
        *(session.posargs or ["-n", "2"]),
        env={"COVERAGE_FILE": str(Path(".coverage").resolve())},
    )
    session.run("coverage", "combine", "--quiet")
    session.run("coverage", "report", "--skip-covered")


@nox.session
def frameworks(session: nox.Session) -> None:
    """Test the frameworks and the fleet. Ray is started only in a network namespace, so that needs Linux."""
    install(session, "test,lightning,ray,transformers")
    session.run("python", "-m", "pytest", "tests/frameworks", *session.posargs)


@nox.session
def darts(session: nox.Session) -> None:
    """Test the recipe for Darts, on sim and vulkan."""
    install(session, "test,lightning,vulkan")
    session.install("darts")
    session.run("python", "-m", "pytest", "tests/frameworks/test_darts.py", *session.posargs)


@nox.session
def deepspeed(session: nox.Session) -> None:
    """Test ZeRO on two processes of sim, in a network namespace."""
    install(session, "test,deepspeed")
    session.run("python", "-m", "pytest", "tests/frameworks/test_deepspeed.py", *session.posargs)


@nox.session
def devices(session: nox.Session) -> None:
    """Test that unusual backends, and the habits of real hardware, get a fair verdict."""
    install(session, "test")
    session.run("python", "-m", "pytest", "tests/devices", *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff on all code."""
    session.install("ruff")
    session.run("ruff", "check", *session.posargs)
    session.run("ruff", "format", "--check", *session.posargs)


@nox.session
def types(session: nox.Session) -> None:
    """Run mypy on the source, as Linux and as Windows would see it."""
    install(session, "types")
    for platform in ("linux", "win32"):
        session.run("mypy", f"--platform={platform}", f"--cache-dir=.mypy_cache/{platform}", *session.posargs)


@nox.session
def faults(session: nox.Session) -> None:
    """Plant each fault in the simulated device, and list the faults and checks that were missed."""
    install(session, "accelerate,lightning")
    session.run("python", "scripts/fault_sweep.py", *session.posargs)


@nox.session(name="record-models")
def record_models(session: nox.Session) -> None:
    """Record the calls of the area `models` again."""
    install(session, "zoo")
    session.run("python", "scripts/record_models.py", env={"HF_HUB_OFFLINE": "1"})


@nox.session(name="make-mutants")
def make_mutants(session: nox.Session) -> None:
    """Draw new mutants from the calls of models that are not shipped."""
    install(session, "zoo")
    session.run("python", "scripts/make_mutants.py", *session.posargs, env={"HF_HUB_OFFLINE": "1"})


@nox.session
def mutants(session: nox.Session) -> None:
    """Count the mutants that level standard catches."""
    install(session)
    session.run("python", "scripts/score_mutants.py", *session.posargs)


@nox.session
def blind(session: nox.Session) -> None:
    """Count the public reports of a blind round that level standard catches, as in `-- 3`."""
    install(session)
    session.run("python", "scripts/score_blind.py", *session.posargs)


@nox.session
def stability(session: nox.Session) -> None:
    """Look for false alarms: repeated runs on sound devices, half of them on a loaded machine."""
    install(session)
    session.run("python", "scripts/stability.py", *session.posargs)


@nox.session
def seeds(session: nox.Session) -> None:
    """Look for false alarms of the judge on sim's sound profiles, with one seed after another."""
    install(session)
    session.run("python", "scripts/seeds.py", *session.posargs)


@nox.session
def overhead(session: nox.Session) -> None:
    """Measure what torchvet itself costs."""
    install(session, "transformers")
    session.run("python", "scripts/overhead.py", *session.posargs)


@nox.session
def jobs(session: nox.Session) -> None:
    """Time `--jobs 2` against `--jobs 1`, on the operators of lazy."""
    install(session)
    session.run("python", "scripts/jobs_speedup.py", *session.posargs)


@nox.session(name="operators-overhead")
def operators_overhead(session: nox.Session) -> None:
    """Time the operator checks against a plain loop."""
    install(session)
    session.run("python", "scripts/operators_overhead.py", *session.posargs)


@nox.session
@nox.parametrize("backend", ["lazy", "vulkan", "xla"])
def reproducers(session: nox.Session, backend: str) -> None:
    """Run the script of each operator failure, and see that it shows the defect."""
    install(session, backend if backend in EXTRAS else "")
    session.run("python", "scripts/run_reproducers.py", backend, *session.posargs)


@nox.session
@nox.parametrize("backend", ["vulkan", "xla"])
def predictions(session: nox.Session, backend: str) -> None:
    """Compare `predict` with really running twenty models, as in `-- RESULTS`. For dml, use the session `wine`."""
    install(session, backend)
    session.run("python", "scripts/predict_accuracy.py", backend, *session.posargs)


@nox.session
@nox.parametrize("backend", ["vulkan", "xla"])
def tutorials(session: nox.Session, backend: str) -> None:
    """Run five scripts for CUDA under `exec`, as in `-- RESULTS`, and compare their losses with the CPU's."""
    install(session, backend)
    session.install("-e", ".[lightning,transformers]")
    session.run("python", "scripts/run_tutorials.py", backend, *session.posargs)


@nox.session(name="cost-accuracy")
@nox.parametrize("backend", ["lazy", "vulkan", "xla"])
def cost_accuracy(session: nox.Session, backend: str) -> None:
    """Compare the cost model with timing 15 models that it never saw, as in `-- RESULTS` of a bench on this machine."""
    install(session, backend if backend in EXTRAS else "")
    session.run("python", "scripts/cost_accuracy.py", backend, *session.posargs)


@nox.session(name="exec-overhead")
def exec_overhead(session: nox.Session) -> None:
    """Time steps of distilgpt2 and resnet18 with and without `exec`, as in `-- RESULTS`."""
    install(session, "transformers")
    session.run("python", "scripts/exec_overhead.py", *session.posargs)


@nox.session(name="defect-pairs")
def defect_pairs(session: nox.Session) -> None:
    """Draw pairs of symptoms for a judge, or score the judge's labels, as in `-- RESULTS --labels FILE`."""
    install_without_torch(session)
    session.run("python", "scripts/defect_pairs.py", *session.posargs)


@nox.session
def report(session: nox.Session) -> None:
    """Merge results into a report, without installing torch. The arguments are those of `torchvet report`."""
    install_without_torch(session)
    session.run("python", "-m", "torchvet", "report", *(session.posargs or ["torchvet-results"]))


@nox.session
def matrix(session: nox.Session) -> None:
    """Check and time the backends that need no hardware, and publish them in reports/; or publish the folder given."""
    if session.posargs:
        install_without_torch(session)
    results = session.posargs or [measure_published_backends(session)]
    formats = [f"--format={name}" for name in ("html", "markdown", "badges")]
    expected = [f"--expect={name}" for name in PUBLISHED]
    session.run("python", "-m", "torchvet", "report", "--out=reports", *formats, *expected, *results)
    session.run("python", "scripts/pack_results.py", "reports/results.tar.xz", *results)


def measure_published_backends(session: nox.Session) -> str:
    """Returns the folder of the results."""
    folder = f"torchvet-results/matrix-{time.strftime('%Y%m%d-%H%M%S')}"
    try:
        install(session, "vulkan")
    except CommandFailed:
        install(session)  # vulkan will be recorded as unavailable
    add_frameworks(session)
    for name in PUBLISHED:
        command = ["python", "-m", "pytest"]
        if name == "dml":
            command = [*wine_python(session), "-m", "pytest"]
        elif name in OWN_TORCH:
            command = [sys.executable, "-m", "nox", "-r", "-s", f"conformance-{name}", "--"]
        runs = {"check": ["--vet-level=quick"] * (name in EARLY)}
        if name != "cpu" and name not in EARLY:
            runs["bench"] = ["--benchmark-only"]
        for kind, options in runs.items():
            arguments = [f"--vet-backend={name}", f"--vet-out={folder}/{name}-{kind}.jsonl", "-q", "--tb=no", *options]
            environment = XLA_ON_THE_CPU | (XLA_UNOPTIMISED if kind == "check" else {})
            # Defects and absent backends are what the matrix is to show.
            session.run(*command, *arguments, env=environment, success_codes=[0, 1], external=True)
    return folder


@nox.session(name="report-benchmark")
def report_benchmark(session: nox.Session) -> None:
    """Time the report of a large fleet, and its page in Chromium."""
    install_without_torch(session)
    session.install("playwright")
    session.run("python", "scripts/report_benchmark.py", *session.posargs)


@nox.session
def doctor(session: nox.Session) -> None:
    """Plant each cause in a small job, and see that the doctor names it."""
    install(session, "test,lightning")
    session.run("python", "-m", "pytest", "tests/doctor/long", *session.posargs)


@nox.session(name="doctor-models")
def doctor_models(session: nox.Session) -> None:
    """Run the doctor on pretrained models, and time it against their plain steps."""
    install(session)
    session.install("timm", "transformers")
    session.run("python", "scripts/doctor_models.py", *session.posargs)


@nox.session(name="bench-null")
def bench_null(session: nox.Session) -> None:
    """Time the CPU against itself, again and again: it must never be faster."""
    install(session)
    session.run("python", "scripts/bench_null.py", *session.posargs)


@nox.session(name="bench-by-hand")
@nox.parametrize("backend", ["lazy", "vulkan", "xla"])
def bench_by_hand(session: nox.Session, backend: str) -> None:
    """Compare the bench's times with those of a plain loop."""
    install(session, backend if backend in EXTRAS else "")
    session.run("python", "scripts/bench_by_hand.py", backend, *session.posargs)


@nox.session(name="bench-planted")
def bench_planted(session: nox.Session) -> None:
    """Judge the bench and "auto" under simulated costs, whose true crossovers are known."""
    install(session)
    session.run("python", "scripts/bench_planted.py", *session.posargs)


@nox.session
def docs(session: nox.Session) -> None:
    """Write the pages that are generated from the code."""
    install(session)
    session.run("python", "scripts/write_docs.py", *session.posargs)
