"""What DirectML under Wine needs of torchvet, as far as it can be tested without the kit."""

import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
from support import ROOT

from torchvet.backend import system

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="the kit is for Linux")


@needs_linux
@pytest.mark.parametrize(
    ("replaced", "named"),
    [
        ({"id": "echo 1000"}, "needs root"),
        ({"uname": "echo Linux aarch64"}, "Linux aarch64"),
        ({"unshare": "exit 1"}, "CAP_SYS_ADMIN"),
        ({"micromamba": None}, "micromamba is not on the PATH"),
        ({"uv": None}, "uv is not on the PATH"),
    ],
)
def test_a_missing_tool_or_privilege_is_named(tmp_path, replaced, named):
    stubs = dict.fromkeys(("unshare", "setpriv", "chroot", "python3", "micromamba", "uv"), "exit 0")
    for name, body in (stubs | {"id": "echo 0", "uname": "echo Linux x86_64"} | replaced).items():
        if body:
            (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
            (tmp_path / name).chmod(0o755)
    for name in ("cat", "dirname", "realpath", "sha256sum"):
        (tmp_path / name).symlink_to(shutil.which(name))
    command = [ROOT / "scripts" / "wine" / "build", tmp_path / "kit"]
    run = subprocess.run(command, env={"PATH": str(tmp_path)}, capture_output=True, text=True)
    assert (run.returncode, named in run.stderr) == (2, True), run.stderr
    assert not (tmp_path / "kit").exists()


def test_the_gauge_adds_up_this_process_on_all_gpus(monkeypatch):
    own = f"pid_{os.getpid()}"
    values = {f"{own}_luid_0x0_0x1_phys_0": 300, f"{own}_luid_0x0_0x2_phys_0": 20, f"{own}7_luid_0x0_0x1_phys_0": 9000}
    calls = dict.fromkeys(("OpenQuery", "AddEnglishCounter", "CollectQueryData", "CloseQuery"), lambda *_: None)
    pdh = SimpleNamespace(**calls, PDH_FMT_LARGE=0x400, GetFormattedCounterArray=lambda *_: values)
    monkeypatch.setitem(sys.modules, "win32pdh", pdh)
    monkeypatch.setattr(system, "sys", SimpleNamespace(platform="win32"))
    gauge = system.gauge()
    assert (gauge(None), gauge.source) == (320, "Windows' GPU Process Memory counter")
    values.clear()
    assert system.gauge() is None
