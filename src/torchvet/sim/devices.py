"""Which devices there are, and which is each thread's current one."""

import os
import threading

import torch

from torchvet.sim.internals import DEVICE_TYPE

DeviceLike = torch.device | str | int | None

COUNT = 2

# Held while the state of any device changes. Operators therefore run one at a time.
lock = threading.RLock()


class _Selection(threading.local):
    index = 0


_selection = _Selection()
_forked = False


def current_index() -> int:
    return _selection.index


def select(device: DeviceLike) -> None:
    _selection.index = index_of(device)


def index_of(device: DeviceLike) -> int:
    """The valid index that `device` stands for. Every use of a device passes through here."""
    refuse_if_forked()
    if isinstance(device, str):
        device = torch.device(device)
    if isinstance(device, torch.device):
        if device.type != DEVICE_TYPE:
            raise ValueError(f"Expected a {DEVICE_TYPE} device, but got: {device}")
        device = device.index
    index = current_index() if device is None else device
    if not 0 <= index < COUNT:
        raise RuntimeError(f"invalid device index {index}: there are {COUNT} {DEVICE_TYPE} devices")
    return index


def at(index: int) -> torch.device:
    return torch.device(DEVICE_TYPE, index)


def is_forked() -> bool:
    return _forked


def refuse_if_forked() -> None:
    if _forked:
        raise RuntimeError(f"Cannot re-initialize {DEVICE_TYPE} in a forked subprocess. Use the 'spawn' start method.")


def _mark_forked() -> None:
    global _forked
    _forked = True


def guard_against_fork() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_mark_forked)
