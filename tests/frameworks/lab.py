"""A Ray cluster that can reach nothing: by default Ray contacts outside addresses, cloud metadata among them.

Every process runs in a network namespace with only loopback, and through `enclosed.py`, which refuses any other.
"""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from support import Project

from torchvet.worker.process_tree import ProcessTree
from torchvet.worker.supervisor import Output

HERE = Path(__file__).parent


class Lab:
    def __init__(self):
        self.address = None
        self._nodes = {}
        # Short, since it holds Unix sockets.
        self.folder = Path(tempfile.mkdtemp(prefix="lab"))
        (self.folder / "ray_bootstrap_config.yaml").write_text("{}")
        command = ["unshare", "-rn", sys.executable, HERE / "enclosure.py"]
        self._enclosure = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        port = self._enclosure.stdout.readline().strip()
        assert port, "these tests need `unshare -rn`: Ray is never started outside a network namespace"
        self.environment = {
            **dict.fromkeys(["HOME", "TMPDIR", "RAY_TMPDIR"], str(self.folder)),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{port}/",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(),
            "RAY_memory_monitor_refresh_ms": "0",  # other programs' use of memory must not end our workers
            "OMP_WAIT_POLICY": "passive",
            "PYTHONDONTWRITEBYTECODE": "",
        }

    def inside(self, *, own_hostname=False):
        """The start of a command. Python's arguments follow."""
        enter = [
            shutil.which("nsenter"),
            f"--target={self._enclosure.pid}",
            "--user",
            "--net",
            "--preserve-credentials",
        ]
        return [*enter, *(["unshare", "--uts"] if own_hostname else []), sys.executable, str(HERE / "enclosed.py")]

    def add_node(self, name, resources, **variables):
        """With a host name of its own, it is a machine of its own to torchvet. The first is the head."""
        scratch = self.folder / name
        scratch.mkdir()
        command = [*self.inside(own_hostname=True), str(HERE / "ray_node.py"), json.dumps([self.address, resources])]
        inherited = {key: value for key, value in os.environ.items() if key != "OMP_NUM_THREADS"}
        own = {"NODE_HOSTNAME": name, "TORCHVET_HOME": str(scratch), **variables}
        self._nodes[name] = tree = ProcessTree(command, {**inherited, **self.environment, **own}, scratch)
        output = Output(tree.leader.stderr)
        announced = next((line for line in tree.leader.stdout if line.startswith(b"address ")), None)
        assert announced, output.take(marks=1)
        self.address = announced.split()[1].decode()

    def kill_node(self, name):
        """All its processes at once, as when a machine loses power."""
        tree = self._nodes.pop(name)
        tree.kill()
        tree.leader.stdin.close()
        tree.leader.stdout.close()

    def close(self):
        for name in reversed(list(self._nodes)):
            self.kill_node(name)
        self._enclosure.communicate()
        shutil.rmtree(self.folder, ignore_errors=True)


class Driver(Project):
    """A user's folder, whose commands run in the lab's namespace."""

    def __init__(self, folder, lab):
        super().__init__(folder)
        self._lab = lab

    def start(self, *arguments, env=None, **options):
        program, *rest = self._lab.inside()
        return super().start(*rest, *arguments, env={**self._lab.environment, **(env or {})}, python=program, **options)
