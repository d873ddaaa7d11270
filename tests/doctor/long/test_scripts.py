"""The doctor on scripts that know nothing of it."""

import re
import shlex

import pytest
from examine import assert_healthy, the_finding
from support import assert_one_clear_message, needs_sim
from test_planted_causes import broken

pytestmark = needs_sim
TRAINING = """
import os, shutil, sys, time
from pathlib import Path
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
loader = DataLoader(TensorDataset(torch.randn(400_000, 4), torch.randn(400_000, 1)), batch_size=4)
model = nn.Sequential(nn.Linear(4, 8), nn.Softplus(), nn.Linear(8, 1)).to(device)
optimizer, kept = torch.optim.SGD(model.parameters(), 0.01), []
for epoch in range(1000):
    model.train()
    total = 0
    for step, (x, y) in enumerate(loader):
        loss = nn.functional.mse_loss(model(x.to(device)), y.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        pass  # training
    model.eval()
    with torch.no_grad():
        for x, y in loader:
            output = model(x.cuda())
            pass  # validation
    pass  # epoch
"""
SAVING = """
Path("runs/new").mkdir(parents=True, exist_ok=True)
torch.save(epoch, "best.pt"); torch.save(epoch, "runs/new/last.tmp"); os.replace("runs/new/last.tmp", "runs/last.pt")
assert torch.load("best.pt") == torch.load("runs/last.pt") == epoch
with open("log.txt", "a") as log: log.write("more")
assert Path("log.txt").read_text() == "old" + "more" * (epoch + 1)
shutil.rmtree("runs/old", ignore_errors=True)
assert sorted(os.listdir("runs")) == ["last.pt", "new"]
assert [one.name for one in Path("runs").glob("*.pt")] == ["last.pt"]
torch.jit.script(nn.ReLU()).save("best.pt"); shutil.copy2("runs/last.pt", "best.pt"); torch.load("best.pt", mmap=True)
os.symlink(os.path.abspath("kept"), f"link{epoch}"); torch.save(0, f"link{epoch}/model.pt")
if not epoch:
    import tempfile
    os.remove("link0/removed.txt"); os.rename("link0/renamed.txt", "moved.txt")
    os.link("linked.txt", "twin.txt"); Path("twin.txt").write_text("new")
    os.symlink(os.path.abspath("linked.txt"), far := tempfile.mkdtemp() + "/link"); Path(far).write_text("new")
    [os.unlink(name, dir_fd=folder) for _, _, names, folder in os.fwalk("walked") for name in names]
    assert os.listdir("kept") == ["model.pt"] and not os.listdir("walked/inner")
    torch.serialization.save(0, "linked.txt"); shutil.rmtree("runs/new"); os.mkdir("runs/new")
os.chdir("runs/new"); Path("../../log.txt").read_text(); Path("note").write_text("new"); os.chdir("../..")
"""


def examine(project, *options, backend="sim", fault="", source=TRAINING, **changes):
    for place, lines in changes.items():
        indent = re.search(rf"( *)pass  # {place}", source)[1]
        source = source.replace(f"pass  # {place}", lines.strip().replace("\n", f"\n{indent}"))
    arguments = [
        "--backend",
        backend,
        "--out=out.jsonl",
        "--steps=18",
        *options,
        "--",
        project.write("train.py", source),
    ]
    return project.torchvet("doctor", *arguments, "--seed", "1", env={"TORCHVET_SIM_FAULT": fault})


def test_a_long_script_is_stopped_and_the_users_files_stay_as_they_were(project):
    files = {
        project.write(name, "old"): b"old"
        for name in (
            "best.pt",
            "log.txt",
            "runs/old/model.pt",
            "kept/model.pt",
            "kept/removed.txt",
            "kept/renamed.txt",
            "linked.txt",
            "walked/inner/file",
        )
    }
    run = examine(project, epoch=SAVING)
    assert_healthy(run)
    assert "The script was stopped" in run.output and "of validation" in run.output and "best.pt" in run.output
    left = {one.relative_to(project.folder).as_posix(): one for one in project.folder.rglob("*") if one.is_file()}
    assert {name: one.read_bytes() for name, one in left.items() if name not in ("train.py", "out.jsonl")} == files
    assert not (project.folder / "runs" / "new").exists()


def test_a_wrong_gradient_and_a_leak_have_their_lines_and_the_remedy_runs(project):
    fault = "gradient-is-one-percent-off"
    run = examine(project, fault=fault, training="total += loss", epoch="break")
    wrong, leak = run.records("finding")
    assert (wrong["where"], leak["cause"]) == ("aten.softplus_backward.default in model.1", "job")
    assert "train.py:17: loss = nn" in wrong["evidence"] and "train.py:21: total += loss" in leak["evidence"]
    command = shlex.split(re.search(r"torchvet (exec .*)", run.output)[1])
    project.write("train.py", TRAINING.replace("pass  # training", "sys.exit()"))
    assert (
        "1 call of aten::softplus_backward ran" in project.torchvet(*command, env={"TORCHVET_SIM_FAULT": fault}).output
    )


def test_all_missing_and_wrong_operators_are_found_in_one_run_even_if_they_come_late(project):
    defects = """
        @kit.wrap_kernel("softplus")
        def _(*args):
            raise NotImplementedError("no such kernel")

        kit.wrap_kernel("mse_loss_backward")(lambda run, *args: run(*args) * float("nan"))
        kit.wrap_kernel("cumsum")(lambda run, x, *args, **more: run(x, *args, **more) + (len(x) > 1000))
        kit.wrap_operator("layer_norm")(lambda run, values, *args: run(values * 2 - values.detach(), *args))
    """
    late = (
        "torch.ones(5000 if step == 9 else 5, device=device).cumsum(0)\nnn.functional.layer_norm(model[0].weight, [4])"
    )
    run = examine(project, backend=broken(project, defects), training=late)
    assert {(one["kind"], one["measured"]["operator"]) for one in run.records("finding")} == {
        ("fallback", "aten.softplus.default"),
        ("divergence", "aten.mse_loss_backward.default"),
        ("divergence", "aten.cumsum.default"),
        ("divergence", "nn.functional.layer_norm"),
    }, run.output


def test_outputs_that_are_kept_in_validation_leak(project):
    finding = the_finding(examine(project, validation="kept.append(output.repeat(1, 20_000))"))
    assert finding["where"] == "validation, on the device" and "kept.append" in finding["evidence"]


def test_a_tensor_that_stays_on_the_cpu_is_named(project):
    finding = the_finding(examine(project, validation="output - y"))
    assert (finding["kind"], finding["where"]) == ("placement", "y") and "output - y" in finding["evidence"]


def test_a_freeze_has_the_scripts_line(project):
    finding = the_finding(examine(project, "--timeout=5", training="time.sleep(999 * (step == 9))"))
    assert (finding["kind"], finding["cause"]) == ("freeze", "job") and 'train.py", line 21' in finding["evidence"]


def test_a_long_computation_is_no_stall_but_a_long_wait_is(project):
    busy = "end = time.time() + 3 * (step == 5 and not epoch)\nwhile time.time() < end: pass"
    finding = the_finding(
        examine(project, "--slow=2", training=f"{busy}\ntime.sleep(2.9 * (step == 11 and not epoch))")
    )
    assert finding["message"].startswith("Step 12 stalls") and finding["cause"] == "job"


def test_a_script_that_never_uses_the_device_is_no_pass(project):
    run = examine(project, source="import torch\ntorch.nn.Linear(1, 1)(torch.ones(1)).backward()")
    assert run.status == 5 and "never used sim" in run.output


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("import absent", "train.py:1: import absent"),
        ("import argparse\nargparse.ArgumentParser().parse_args()", "status 2"),
    ],
)
def test_a_script_that_cannot_start_anywhere_is_bad_input(project, source, words):
    assert_one_clear_message(examine(project, source=source), words)


@pytest.mark.parametrize(
    "source",
    [
        TRAINING.replace(
            "for epoch in",
            "with torch.no_grad():\n    for x in torch.ones(300, 4):\n        model(x.cuda())\nfor epoch in",
        ),
        f"import threading\none = threading.Thread(target=exec, args=({TRAINING!r}, {{}}))\none.start()\none.join()",
        TRAINING.replace("total = 0", "batches = iter(loader)\n    [next(batches) for _ in range(30)]"),
    ],
    ids=["after a long rollout", "in a thread", "with whole epochs"],
)
def test_training_is_found(project, source):
    finding = the_finding(examine(project, fault="gradient-is-one-percent-off", source=source))
    assert finding["measured"]["operator"] == "aten.softplus_backward.default"


def test_a_script_that_is_stopped_inside_autocast_is_healthy(project):
    source = """
        import torch
        x, model = torch.ones(4, 4).cuda(), torch.nn.Linear(4, 4).cuda()
        x @ x
        with torch.no_grad(), torch.autocast("cuda"):
            while True:
                model(x)
    """
    assert_healthy(examine(project, source=source))


def test_moving_a_model_to_a_device_that_makes_new_parameters_is_no_divergence(project):
    run = examine(project, backend="lazy", epoch="break")
    assert run.records("diagnosis") and "divergence" not in {one["kind"] for one in run.records("finding")}, run.output


def test_a_kernel_that_the_cpu_cannot_run_is_named_and_gets_no_pass(project):
    source = TRAINING.replace(
        "torch.manual_seed(0)",
        "library = torch.library.Library('vendor', 'DEF'); library.define('twice(Tensor x) -> Tensor')\n"
        "library.impl('twice', lambda x: x * 3, 'PrivateUse1')",
    )
    run = examine(project, source=source, validation="torch.ops.vendor.twice(output)")
    assert "The CPU cannot run vendor.twice" in run.output and not run.records("diagnosis")[0]["complete"]


def test_a_crash_of_the_device_is_not_explained_by_a_later_error_on_the_cpu(project):
    lines = "if step == 3 and not loss.is_cpu: os.abort()\nassert step < 9"
    [finding] = examine(project, training=lines).records("finding")
    assert (finding["kind"], finding["cause"]) == ("crash", "unknown")
