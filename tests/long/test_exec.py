"""`torchvet exec`: an unchanged script behaves as under `python`, on another device."""

import json
import signal
import sys
from pathlib import Path

import pytest
from support import assert_one_clear_message, needs_sim

HABITS = Path(__file__).with_name("cuda_habits.py")
ABOUT_ITSELF = """
import atexit, json, pickle, sys
import neighbour

class Own:
    pass

atexit.register(lambda: print("pickled", len(pickle.dumps(Own())) > 0))
print(json.dumps([__name__, __file__, sys.argv[1:], sys.path[0], input()]))
sys.exit(7)
"""


@pytest.mark.parametrize(
    ("backend", "profile"), [pytest.param("sim", one, marks=needs_sim) for one in ("cuda", "dml")] + [("lazy", "")]
)
def test_the_habits_of_scripts_for_cuda_work(project, backend, profile):
    run = project.torchvet("exec", "--backend", backend, "--", HABITS, backend, env={"TORCHVET_SIM_PROFILE": profile})
    said = [line.split()[0] for line in run.output.splitlines() if line.startswith(("ok ", "FAILED "))]
    assert (run.status, said) == (0, ["ok"] * 16), run.output
    warnings = [line for line in run.output.splitlines() if line.startswith("torchvet: ")]
    assert len(warnings) == len(set(warnings)) and "never used" not in run.output


@pytest.mark.parametrize("words", [["code/train.py"], ["-m", "train"]])
def test_arguments_streams_and_status_are_those_of_python(project, words):
    folder = "" if "-m" in words else "code/"
    project.write(f"{folder}train.py", ABOUT_ITSELF)
    project.write(f"{folder}neighbour.py", "")
    arguments = [*words, "--backend", "x y", "--", "-h"]
    plain = project.python(*arguments, typed="typed\n")
    run = project.torchvet("exec", "--backend", "lazy", "--", *arguments, typed="typed\n")
    first, *own, last = run.output.splitlines()
    assert (run.status, own) == (7, plain.output.splitlines()) and json.loads(own[0])[2:5:2] == [
        arguments[-4:],
        "typed",
    ]
    assert "runs on lazy" in first and "never used lazy" in last


def test_a_traceback_has_none_of_our_frames(project):
    script = project.write("train.py", "import torch", "torch.ones(2).cuda() @ torch.ones(3).cuda()")
    run = project.torchvet("exec", "--backend", "cpu", "--", script)
    assert run.status == 1 and [line for line in run.output.splitlines() if line.startswith("  File")] == [
        f'  File "{project.folder / script}", line 2, in <module>'
    ]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such signal")
def test_ctrl_c_ends_it_by_the_signal(project):
    script = project.write("train.py", "import time", "print('ready', flush=True)", "time.sleep(300)")
    # A shell ignores the signal for all that it runs in the background.
    heeding = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with project.start("-m", "torchvet", "exec", "--backend", "cpu", "--", script, **heeding) as process:
        next(line for line in process.stdout if line == "ready\n")
        process.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in process.stdout.read() and process.wait() == -signal.SIGINT


def test_a_spawned_worker_can_import_the_script(project):
    source = """
        import torch

        offset = torch.ones(1).cuda()

        class Data(torch.utils.data.Dataset):
            __len__ = lambda self: 1
            __getitem__ = lambda self, index: offset.device.type

        if __name__ == "__main__":
            print(list(torch.utils.data.DataLoader(Data(), None, num_workers=1, multiprocessing_context="spawn")))
    """
    run = project.torchvet("exec", "--backend", "lazy", "--", project.write("train.py", source))
    assert (run.status, run.output.splitlines()[1:]) == (0, ["['lazy']"]), run.output


@needs_sim
def test_a_dtype_that_the_device_lacks_is_a_clear_error(project):
    script = project.write(
        "train.py",
        "import torch",
        "torch.ones(1).bfloat16().to(torch.ones(1).cuda())",
        "torch.ones(1).cuda().bfloat16()",
    )
    run = project.torchvet("exec", "--backend", "sim", "--", script, env={"TORCHVET_SIM_PROFILE": "dml"})
    assert run.status == 1 and "line 3" in run.output and "sim has no bfloat16" in run.output


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "name a script after --"),
        (["absent.py"], "absent.py does not exist"),
        (["python", "train.py"], "leave out 'python'"),
        (["--on-cpu", "sofmax", "train.py"], "did you mean softmax"),
        (["--on-cpu", "transpose", "train.py"], "gives a view"),
        (["--results", "absent.jsonl", "train.py"], "absent.jsonl"),
    ],
)
def test_bad_input_is_refused_before_the_script_runs(project, arguments, words):
    project.write("train.py", "print('it ran')")
    run = project.torchvet("exec", "--backend", "cpu", *arguments)
    assert_one_clear_message(run, words)
    assert "it ran" not in run.output
