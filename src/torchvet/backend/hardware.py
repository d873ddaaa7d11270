"""The accelerators that the system lists, whether or not torch can use them."""

from __future__ import annotations

import platform
import re
import sys
from contextlib import suppress
from pathlib import Path

_PCI_DEVICES = Path("/sys/bus/pci/devices")
# Display controllers, and processing accelerators.
_PCI_CLASSES = ("0x03", "0x12")
# For each PCI vendor: its name, and the backends for its devices, the best first.
_VENDORS = {
    "10de": ("NVIDIA", ("cuda",)),
    "1002": ("AMD", ("rocm", "dml", "vulkan")),
    "8086": ("Intel", ("xpu", "dml", "vulkan")),
    "19e5": ("Huawei", ("npu",)),
    "cabc": ("Cambricon", ("mlu",)),
    "1ed5": ("Moore Threads", ("musa",)),
    "1da3": ("Habana", ("hpu",)),
}


def seen_hardware() -> dict[str, tuple[str, ...]]:
    """For each vendor that has a device here, the backends that could drive it."""
    if platform.system() == "Darwin":
        return {"Apple": ("mps",)} if platform.machine() == "arm64" else {}
    unusable = "rocm" if platform.system() == "Windows" else "dml"
    found = [_VENDORS[vendor] for vendor in sorted(_pci_vendors()) if vendor in _VENDORS]
    return {name: tuple(one for one in backends if one != unusable) for name, backends in found}


def _pci_vendors() -> set[str]:
    vendors = set()
    if sys.platform == "win32":
        import winreg

        display_adapters = r"SYSTEM\CurrentControlSet\Control\Class\{4d36e968-e325-11ce-bfc1-08002be10318}"
        for number in range(16):
            with (
                suppress(OSError),
                winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, rf"{display_adapters}\{number:04}") as key,
            ):
                vendors.update(re.findall(r"ven_(\w{4})", winreg.QueryValueEx(key, "MatchingDeviceId")[0].lower()))
    for device in _PCI_DEVICES.glob("*"):
        with suppress(OSError):
            if (device / "class").read_text().startswith(_PCI_CLASSES):
                vendors.add((device / "vendor").read_text().strip().removeprefix("0x"))
    return vendors
