"""`torchvet run` gives a first verdict early, and a report after Ctrl-C."""

import signal
import sys

import pytest


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such signal")
def test_a_provisional_verdict_comes_first_and_ctrl_c_leaves_a_labelled_report(project):
    # A shell ignores the signal for all that it runs in the background.
    heeding = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with project.start("-u", "-m", "torchvet", "run", "--backend=cpu", "--out=made", **heeding) as process:
        first = next(line for line in process.stdout if line.startswith("Provisional"))
        process.send_signal(signal.SIGINT)
        rest = process.stdout.read()
    assert "Can I train on cpu?" in first and process.returncode == 2
    assert "Interrupted: Ctrl-C" in rest and "--full-trace" not in rest
    assert "Its run is cut short." in rest and "Can I train on it? Yes" not in rest
    assert (project.folder / "made" / "index.html").exists() and not list(project.home.glob("rules*"))
