"""The script that a supervised child runs: it sets up the link, then calls the function it was sent."""

import sys

if __name__ == "__main__" and not getattr(sys.flags, "safe_path", False):
    del sys.path[0]  # this folder's modules must not shadow any others

import json
import os
from importlib import import_module


def main() -> None:
    # The pipes move out of reach of whatever prints, reads input or starts other programs.
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    start = json.loads(incoming.readline())
    sys.path[:] = start["path"]

    from torchvet.worker import link, stacks

    stacks.arm()
    stacks.report_abrupt_exit()
    line = link.Link(incoming, outgoing, start["allowance"])
    line.tick()
    module, _, function = start["target"].partition(":")
    getattr(import_module(module), function)(line, start["request"])


if __name__ == "__main__":
    main()
elif __name__ == "__mp_main__":
    # multiprocessing runs the main script again in each process that it spawns, DataLoader workers included.
    from torchvet.worker import stacks

    stacks.arm()
