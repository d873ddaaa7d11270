"""Running the doctor on one of the planted jobs."""

import shutil
from pathlib import Path


def examine(project, job, *options, backend="sim", fault="", profile="", file="jobs.py", env=None):
    if not (project.folder / file).exists():
        shutil.copy(Path(__file__).with_name(file), project.folder)
    settings = {"TORCHVET_SIM_FAULT": fault, "TORCHVET_SIM_PROFILE": profile, **(env or {})}
    arguments = [f"{file}:{job}", "--backend", backend, "--out=out.jsonl", *options]
    return project.torchvet("doctor", *arguments, env={name: value for name, value in settings.items() if value})


def the_finding(run):
    findings = run.records("finding")
    assert len(findings) == 1 and run.status == 1, run.output
    assert findings[0]["remedy"] and findings[0]["message"] in run.output
    return findings[0]


def assert_healthy(run):
    assert (run.status, run.records("finding")) == (0, []), run.output
