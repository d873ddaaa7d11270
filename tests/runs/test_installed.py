"""The wheel, installed, is the same product as the checkout."""

import os
import sys
import zipfile

import pytest
from support import CORE_CHECK, ROOT


@pytest.fixture(scope="module")
def wheel(shared_project):
    pytest.importorskip("build")
    # By way of the source distribution, which shows that it is whole too.
    built = shared_project.python("-m", "build", "--no-isolation", "--outdir=dist", str(ROOT))
    assert built.status == 0, built.output
    [path] = shared_project.folder.glob("dist/*.whl")
    return path


def test_the_wheel_adds_one_import_name_and_leaves_torch_alone(wheel):
    with zipfile.ZipFile(wheel) as archive:
        [metadata] = [name for name in archive.namelist() if name.endswith("/METADATA")]
        assert {name.split("/")[0] for name in archive.namelist()} == {"torchvet", metadata.split("/")[0]}
        assert "Requires-Dist: torch>=2.4.1" in archive.read(metadata).decode().splitlines()


def test_the_installed_suite_has_the_same_ids_and_runs_from_any_folder(wheel, project):
    site = project.folder / "site"  # also the name of a module that torch needs
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    installed = {"PYTHONPATH": os.pathsep.join([str(site), *sys.path])}
    where = project.python("-c", "from torchvet import bundled; print(bundled.CONFORMANCE)", env=installed)
    assert where.output.startswith(str(site))

    def node_ids(env):
        run = project.pytest("--backend=cpu", "--vet-level=full", "--collect-only", "-q", env=env)
        assert run.status == 0, run.output[-4000:]
        return [line for line in run.output.splitlines() if "::" in line]

    ids = node_ids(installed)
    assert ids == node_ids({})
    assert ids
    assert all(line.startswith("conformance/") for line in ids)
    run = project.vet("lazy", CORE_CHECK, env=installed)
    assert (run.status, [record["id"] for record in run.records("check")]) == (0, [CORE_CHECK])
