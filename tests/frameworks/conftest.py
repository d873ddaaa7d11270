"""These tests load the simulated device into their own process, which is one reason to keep them apart."""

import pytest

import torchvet


@pytest.fixture
def sim():
    backend = torchvet.get_backend("sim")
    backend.manual_seed(0)
    return backend


@pytest.fixture
def lazy():
    backend = torchvet.get_backend("lazy")
    backend.manual_seed(0)
    return backend


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCHVET_HOME", str(tmp_path / ".torchvet"))
