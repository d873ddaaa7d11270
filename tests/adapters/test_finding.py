"""Finding adapters, and the devices of this machine."""

import json

from support import ADAPTER, CORE_CHECK

from torchvet.backend.registry import Spec, parse_spec

BUILT_IN = {"cpu", "cuda", "xpu", "mps", "dml", "npu", "mlu", "musa", "hpu", "xla", "vulkan", "lazy", "sim"}
BUILT_IN |= {"opencl", "torchax"}


def install_plugin(project, **entry_points):
    """A distribution in the project's folder, which `python -m` puts on the path."""
    project.write("acme-1.2.dist-info/METADATA", "Metadata-Version: 2.1", "Name: acme", "Version: 1.2")
    project.write(
        "acme-1.2.dist-info/entry_points.txt", *(f"[{group}]\n{lines}" for group, lines in entry_points.items())
    )


def test_names_are_read_as_people_type_them(project):
    adapter = str(project.folder / project.write("My Adapter.py"))
    assert parse_spec(" DirectML:01 ") == Spec("dml", 1)
    assert parse_spec("ROCm") == Spec("cuda")
    assert parse_spec(adapter) == Spec(adapter)
    assert parse_spec(f"{adapter}:2") == Spec(adapter, 2)


def test_devices_lists_every_backend_though_some_are_broken(project):
    project.write("acme_vet.py", ADAPTER + "    packages = ('acme',)")
    project.write("bad_vet.py", "raise OSError('libbad.so is missing')")
    # A torch plugin that breaks `import torch` itself, unless autoloading is off.
    groups = {"torchvet.backends": "Acme = acme_vet:Acme\nbad = bad_vet", "torch.backends": "bad = bad_vet:load"}
    install_plugin(project, **groups)
    run = project.torchvet("devices", "--json")
    found = {entry["backend"]: entry for entry in json.loads(run.output)}
    assert found.keys() == BUILT_IN | {"acme", "bad"}
    assert found["cpu"]["available"] and found["lazy"]["available"]
    assert found["acme"]["versions"]["acme"] == "1.2"
    assert "libbad.so is missing" in found["bad"]["reason"]
    for name in BUILT_IN:
        assert found[name]["available"] or (found[name]["reason"] and found[name]["install"])
    assert run.status == 0


def test_all_is_every_usable_real_device(project):
    project.write("acme_vet.py", ADAPTER + "    def device_count(self): return 2")
    project.write("dying_vet.py", ADAPTER.replace("acme", "dying") + "    def load(self): __import__('os')._exit(3)")
    install_plugin(project, **{"torchvet.backends": "acme = acme_vet\ndying = dying_vet"})
    run = project.vet("all", CORE_CHECK)
    checked = [record["backend"] for record in run.records("check")]
    assert {"cpu", "lazy", "acme:0", "acme:1"} <= set(checked)
    assert not any(name.startswith("sim") for name in checked)
    assert "Not available here:" in run.output
    assert "Warning: dying is installed, but broken: crash while loading" in run.output


def test_an_adapters_environment_is_set_before_torch_is_imported(project):
    adapter = project.write(
        "acme.py",
        "import os, torch\nAT_IMPORT = dict(os.environ)",
        ADAPTER
        + "    environment = {'ACME_MODE': 'fast', 'ACME_LOG': 'off'}\n"
        + "    def device_name(self, index): return AT_IMPORT['ACME_MODE'] + ' ' + AT_IMPORT['ACME_LOG']",
    )
    run = project.torchvet("devices", "--backend", adapter, env={"ACME_LOG": "users-choice"})
    assert "fast users-choice" in run.output


def test_get_backend_loads_into_the_callers_process(project):
    script = project.write(
        "use.py",
        """
        import torch, torchvet

        torchvet.get_backend("lazy")
        print(torch.ones(1, device=torchvet.get_backend("LAZY:0").device()).device)
        for name in ("npu", "cpu:4"):
            try:
                torchvet.get_backend(name)
            except torchvet.TorchvetError as error:
                print(type(error).__name__)
        """,
    )
    assert project.python(script).output.split()[-3:] == ["lazy:0", "BackendUnavailable", "TorchvetError"]
