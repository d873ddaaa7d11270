"""Finding adapters, and the devices of this machine."""

import json

from support import ADAPTER, install_plugin

from torchvet.backend.registry import Spec, parse_spec

BUILT_IN = {"cpu", "cuda", "xpu", "mps", "dml", "npu", "mlu", "musa", "hpu", "xla", "vulkan", "lazy", "sim"}
BUILT_IN |= {"opencl", "torchax"}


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
