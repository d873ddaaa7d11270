"""What a plain `torchvet run` checks. The machines are made up."""

import pytest

from torchvet.backend import hardware
from torchvet.backend.registry import Spec
from torchvet.cli.survey import survey
from torchvet.results.records import BackendRecord
from torchvet.worker.discovery import Found


def found(name, kind=None, **fields):
    return Found(Spec(name), BackendRecord(backend=name, available=bool(kind), device_kind=kind, **fields))


ALWAYS = [found("cpu", "software"), found("lazy", "software"), found("xpu", install="pip install it")]


@pytest.fixture
def intel_card(tmp_path, monkeypatch):
    for slot, kind, vendor in (("00.0", "0x060000", "0x1002"), ("02.0", "0x030000", "0x8086")):
        (tmp_path / slot).mkdir()
        (tmp_path / slot / "class").write_text(f"{kind}\n")
        (tmp_path / slot / "vendor").write_text(f"{vendor}\n")
    monkeypatch.setattr(hardware, "_PCI_DEVICES", tmp_path)
    monkeypatch.setattr(hardware.platform, "system", lambda: "Linux")


def test_without_an_accelerator_it_says_so_and_what_to_install(intel_card):
    chosen = survey(ALWAYS)
    assert chosen.is_demonstration and chosen.notice[0] == "No accelerator is usable here."
    assert [line for line in chosen.notice if "device of" in line] == [
        "This machine has a device of Intel, for the backend xpu. To get it: pip install it"
    ]


@pytest.mark.parametrize("gpu", [found("dml", "discrete"), found("dml", problem="broken")])
def test_beside_an_accelerator_lazy_is_left_out(gpu):
    chosen = survey([*ALWAYS, gpu])
    assert ([spec.source for spec in chosen.specs], chosen.is_demonstration) == (["cpu", "dml"], False)
