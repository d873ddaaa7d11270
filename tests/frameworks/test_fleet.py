"""`--ray`, on a real cluster whose driver has no device."""

import json
import subprocess
import sys
from collections import Counter

import psutil
import pytest
from lab import HERE, Driver, Lab
from recipes import GIVEN, recipes
from support import FREEZE, Finished, assert_one_clear_message, eventually, needs_sim

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Ray is started only in a network namespace")

# Only nodes have the variable.
ON_NODES_ONLY = """
def device_count(self):
    import os
    return int(os.environ.get("ACME_DEVICES", 0))
"""
WITHOUT_TORCH = """
import sys
sys.modules["torch"] = None
from torchvet.cli.main import main
main()
"""
# On a node whose name begins with "doomed", the check that follows the first says so and waits for the end.
DOOMED = """
import pathlib, platform, time
import pytest

done = []

@pytest.mark.parametrize("number", range(12))
def test_numbered(number, measured):
    mark = pathlib.Path({mark!r})
    if platform.node().startswith("doomed") and done:
        mark.write_text(str(number))
        time.sleep(600)
    while not platform.node().startswith("doomed") and not mark.exists():
        time.sleep(0.05)
    done.append(number)
"""


@pytest.fixture(scope="module")
def lab():
    lab = Lab()
    try:
        lab.add_node("alpha", {"acme": 2, "pair": 1, "bench": 1}, ACME_DEVICES="2")
        lab.add_node("bravo", {"acme": 1, "single": 1, "bench": 1, "sim": 1}, ACME_DEVICES="2")
        yield lab
    finally:
        lab.close()


@pytest.fixture
def driver(lab, tmp_path):
    return Driver(tmp_path, lab)


def arguments(driver, command, adapter, address="auto"):
    driver.adapter(ON_NODES_ONLY, adapter)
    return ["-c", WITHOUT_TORCH, command, "--ray", address, "--backend", adapter, "--out=out.jsonl"]


def losing(lab, node, driver, command, is_time):
    """Run a command, and kill a node in the midst of it."""
    with driver.start(*command) as process:
        try:
            assert eventually(lambda: is_time() or process.poll() is not None, 200)
            lab.kill_node(node)
            output, _ = process.communicate(timeout=200)
        finally:
            process.kill()
    return Finished(process.returncode, output, driver.folder)


@pytest.fixture(scope="module")
def sharded(lab, tmp_path_factory):
    driver = Driver(tmp_path_factory.mktemp("sharded"), lab)
    driver.write("helper.py", FREEZE)
    driver.write(
        "checks/test_own.py",
        f"""
        import os, pathlib, platform, time
        import pytest
        from helper import segfault
        from torchvet.checks import tick

        BOARD = pathlib.Path({str(driver.folder)!r})

        @pytest.mark.parametrize("number", range(3))
        def test_all_work_at_once(backend, number):
            (BOARD / f"here-{{platform.node()}}-{{backend.index}}").touch()
            for _ in range(1200):
                if len(list(BOARD.glob("here-*"))) == 3:
                    return
                time.sleep(0.1)
                tick()
            assert False, "the others never came"

        @pytest.mark.multidevice
        @pytest.mark.parametrize("number", range(4))
        def test_alone(number, measured):
            import psutil
            actor = psutil.Process().parent().parent()
            assert len(actor.children()) == 1

        def test_crash():
            segfault()

        def test_wrong():
            assert False, f"wrong on host {{platform.node()}}"
        """,
    )
    options = ["--junitxml=junit.xml", "--reruns=1", "checks", "tensors::test_matmul_is_right"]
    return driver, driver.python(*arguments(driver, "check", "acme.py", lab.address), *options)


def test_like_devices_share_the_checks_and_each_is_recorded_once(sharded):
    _, run = sharded
    assert run.status == 1, run.output
    backends, checks = run.records("backend"), [check for check in run.records("check") if check["attempt"] == 1]
    assert sorted(Counter(one["machine"] for one in backends).values()) == [1, 2]
    assert len(checks) == len({check["id"] for check in checks}) == 10
    assert {(one["machine"], one["device"]) for one in checks} == {(one["machine"], one["device"]) for one in backends}
    assert run.records("run")[0]["machine"] not in {one["machine"] for one in backends}
    assert Counter(run.outcomes.values()) == {"pass": 8, "crash": 1, "fail": 1}, run.output
    assert run.checks["test_wrong"]["id"] == "checks/test_own.py::test_wrong"
    assert Counter(run.junit.values()) == {"passed": 8, "failure": 2}


def test_each_node_supervises_and_reruns(sharded):
    crash = sharded[1].checks["test_crash"]
    assert "SIGSEGV" in crash["message"] and "in segfault" in crash["message"]
    assert crash["attempts"] == ["crash", "crash"]


def test_the_terminal_names_nodes_and_the_results_do_not(sharded):
    driver, run = sharded
    assert "This was acme:" in run.output and "on bravo" in run.output
    text = (driver.folder / "out.jsonl").read_text()
    assert "wrong on host <host>" in text
    assert [word for word in ("alpha", "bravo", "127.0.0.1") if word in text] == []


def test_like_devices_are_one_column_without_gaps(sharded):
    driver, _ = sharded
    script = """
from pathlib import Path
from torchvet.analysis.columns import columns_of
from torchvet.results.reader import merge
from torchvet.results.reader import read_results
[column] = columns_of(merge(read_results(Path("out.jsonl")).runs))
print(column.planned.total(), sum(len(device.checks) for device in column.devices), column.cut_short)
"""
    assert driver.python("-c", script).output == "10 10 False\n"


def test_no_worker_outlives_the_run(sharded):
    def workers():
        ours = psutil.Process().children(recursive=True)
        return [one for one in ours if one.is_running() and any("boot.py" in part for part in one.cmdline())]

    assert eventually(lambda: not workers(), 10)


def test_a_lost_nodes_checks_are_run_elsewhere(lab, driver):
    lab.add_node("doomed1", {"pair": 1}, ACME_DEVICES="2")
    mark = driver.folder / "mark"
    driver.write("test_own.py", DOOMED.format(mark=str(mark)))
    run = losing(lab, "doomed1", driver, [*arguments(driver, "check", "pair.py"), "test_own.py"], mark.exists)
    assert run.status == 0 and "on doomed1 (127.0.0.1) is lost" in run.output, run.output
    checks = run.records("check")
    assert sorted(check["id"] for check in checks) == sorted(f"test_own.py::test_numbered[{n}]" for n in range(12))
    assert {check["outcome"] for check in checks} == {"pass"}
    by_machine = Counter(check["machine"] for check in checks)
    assert sorted(by_machine.values()) == [1, 11]
    assert by_machine[run.checks[f"test_numbered[{mark.read_text()}]"]["machine"]] == 11


def test_with_no_like_device_left_the_rest_are_notrun_until_resumed(lab, driver):
    lab.add_node("doomed2", {"lonely": 1}, ACME_DEVICES="2")
    mark = driver.folder / "mark"
    driver.write("test_own.py", DOOMED.format(mark=str(mark)))
    run = losing(lab, "doomed2", driver, [*arguments(driver, "check", "lonely.py"), "test_own.py"], mark.exists)
    assert run.status == 1, run.output
    assert Counter(check["outcome"] for check in run.records("check")) == {"pass": 1, "notrun": 11}
    assert run.checks["test_numbered[11]"]["message"] == "the node was lost, and no like device is left"

    resumed = driver.python(*arguments(driver, "check", "single.py"), "--resume")
    assert resumed.status == 0 and "Resumed: 1 of" in resumed.output, resumed.output
    passed = [check["id"] for check in resumed.records("check") if check["outcome"] == "pass"]
    assert len(passed) == len(set(passed)) == 12


def test_a_backend_that_no_node_has_fails_the_run(driver):
    [command, _] = recipes("fleet.md", "console", "dml")[0].splitlines()
    run = driver.torchvet(*command.split()[1:], "--out=out.jsonl")
    assert run.status == 1, run.output
    [backend] = run.records("backend")
    assert not backend["available"] and "no node declares the resource 'dml'" in backend["reason"]


def test_each_machine_is_timed_alone_against_its_own_cpu_and_a_lost_one_is_reported(lab, driver):
    lab.add_node("doomed3", {"bench": 1}, ACME_DEVICES="1", DOOMED=str(mark := driver.folder / "mark"))
    members = f"""
    def synchronize(self, *outputs):
        import os, pathlib, time
        assert "OMP_NUM_THREADS" not in os.environ, "Ray's limit on threads has reached the CPU's baseline"
        if "DOOMED" in os.environ:
            pathlib.Path({str(mark)!r}).touch()
            time.sleep(600)
    """
    [_, command] = recipes("fleet.md", "console", driver.adapter(members, "bench.py"))[0].splitlines()
    free = []

    def is_time():
        if mark.exists():
            script = "import ray, json; ray.init('auto'); print(json.dumps(ray.available_resources()))"
            free.append(json.loads(driver.python("-c", script).output.splitlines()[-1]))
        return free

    run = losing(lab, "doomed3", driver, ["-c", WITHOUT_TORCH, *command.split()[1:], "--out=out.jsonl"], is_time)
    assert run.status == 1 and "is lost" in run.output, run.output
    assert not {"CPU", "acme", "sim", "bench"} & free[0].keys()
    benches = run.records("bench")
    assert len(benches) == 3
    assert {(one["machine"], one["device"]) for one in benches} == {
        (one["machine"], one["device"]) for one in run.records("backend")
    }
    [lost] = [one for one in benches if one["verdict"] == "failed"]
    assert lost["message"] == "the node was lost"
    first, second = (one["cpu_times"] for one in benches if one is not lost)
    assert first and second and first != second


@needs_sim
def test_a_driver_without_the_device_trains_in_16_bits_on_a_worker(driver):
    before = """
    import lightning, torchvet

    class Noting(torch.nn.Sequential):
        def forward(self, inputs):
            output = super().forward(inputs)
            self.seen = str(output.device), output.dtype
            return output

    module = classifier(lightning, Noting(*model))
    """
    after = """
    assert module.net.seen == ("sim:0", torch.float16), module.net.seen
    from torchvet.oracle.assertions import Oracle
    course.assert_learned(Oracle(torchvet.get_backend("cpu")), module.net.state_dict(), rounded_to=torch.float16)
    assert not hasattr(torch, "sim")
    for backend, devices in [("sim", 1), ("sim", 2), ("dml", 1)]:
        try:
            torchvet.get_backend(backend) if (backend, devices) == ("sim", 1) else remote_options(backend, devices)
        except torchvet.TorchvetError as error:
            print("refused:", error)
    """
    script = driver.write("train.py", GIVEN, before, *recipes("fleet.md"), after)
    run = driver.python(script, env={"TORCHVET_SIM_PROFILE": "absent"})  # with which sim cannot load here
    assert run.status == 0, run.output
    here, too_many, undeclared = (line for line in run.output.splitlines() if line.startswith("refused:"))
    assert "absent" in here and "the most is 1" in too_many and "no node declares" in undeclared


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["check", "--ray=local"], "not the address of a Ray cluster"),
        (["bench", "--ray=127.0.0.1:9"], "no Ray cluster answers"),
        (["check", "--ray="], "needs an address"),
        (["check", "--ray=auto", "--no-isolation"], "without isolation"),
        (["check", "--ray=auto", str(HERE / "recipes.py")], "outside the working folder"),
    ],
)
def test_bad_input(driver, options, words):
    assert_one_clear_message(driver.torchvet(*options, "--backend=cpu"), words)


def test_nothing_is_started_without_every_switch(lab):
    run = subprocess.run([*lab.inside(), "-c", "print('ran')"], env={"HOME": "/"}, capture_output=True, text=True)
    assert (run.returncode, run.stdout) == (1, "")
    assert run.stderr.count(";") == 3
