"""Whose code a file is."""

from __future__ import annotations

import os
import sysconfig
from pathlib import Path

import torch

import torchvet

OWN_FOLDER, _TORCH = (str(Path(package.__file__ or "").parent) + os.sep for package in (torchvet, torch))
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("purelib", "platlib", "stdlib")})


def is_internal(file: str) -> bool:
    """Whether it is torch's or torchvet's, or no file at all."""
    return file.startswith((OWN_FOLDER, _TORCH, "<"))


def is_users(file: str) -> bool:
    return not (is_internal(file) or file.startswith(_LIBRARIES))
