"""Runs a command, but only where nothing can leave the machine and Ray has been told not to try."""

import os
import socket
import sys
from pathlib import Path

import psutil


def objections():
    if (up := [name for name, state in psutil.net_if_stats().items() if state.isup]) != ["lo"]:
        yield f"the interfaces are {up}, not loopback alone"
    for name in ("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "RAY_USAGE_STATS_ENABLED"):
        if os.environ.get(name) != "0":
            yield f"{name} is not 0"
    if not os.environ.get("RAY_USAGE_STATS_REPORT_URL", "").startswith("http://127.0.0.1:"):
        yield "usage statistics would not go to loopback"
    if not (Path.home() / "ray_bootstrap_config.yaml").is_file():
        yield "Ray would ask cloud metadata services"


def require_enclosure():
    if found := list(objections()):
        sys.exit(f"refusing to run: {'; '.join(found)}")


if __name__ == "__main__":
    require_enclosure()
    if name := os.environ.pop("NODE_HOSTNAME", None):
        socket.sethostname(name)
    os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
