"""Keeping a script's writes from the user's files. They go to a scratch folder, from which it reads them back."""

from __future__ import annotations

import builtins
import errno
import io
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from torchvet.backend.patches import Patches

_WRITING = os.O_WRONLY | os.O_RDWR
# Downloads and compiled kernels go there, and are worth keeping.
_CACHES = ("XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "TORCH_HOME", "KERAS_HOME")
_READERS = ("stat", "lstat", "access", "scandir", "readlink")
# The events that Python announces before it changes a file, and how many of their first arguments are paths.
_CHANGES = {"open": 1, "os.remove": 1, "os.rmdir": 1, "os.truncate": 1, "os.rename": 2}
_lstat, _open = os.lstat, builtins.open


class Overlay:
    def __init__(self, scratch: Path) -> None:
        self._root, self._temporary = scratch / "overlay", scratch / "temporary"
        self._temporary.mkdir(exist_ok=True)
        caches = [Path.home() / ".cache", *(os.environ[name] for name in _CACHES if os.environ.get(name))]
        # A cache that holds the working folder is not one.
        free = [one for one in map(_folder, caches) if not _folder(".").startswith(one)]
        self._free = (_folder(scratch), *free, *map(_folder, ("/dev", "/proc", "/sys")))
        self._removed: set[str] = set()
        self._written: dict[str, None] = {}

    @property
    def files(self) -> list[str]:
        """Those that the script believes it has left."""
        return [path for path in self._written if _kind(self._to_read(path)) == stat.S_IFREG]

    def install(self, patches: Patches) -> None:
        patches.set(tempfile, "tempdir", str(self._temporary))
        patches.set(sys, "dont_write_bytecode", True)
        wrappers: list[tuple[Any, str, Callable[..., Any]]] = [
            *((owner, "open", self._open) for owner in (builtins, io)),
            *((os, name, partial(_with_path, self._to_read, 0, "path")) for name in _READERS),
            *((os, name, partial(_with_path, self._to_change, 0, "path")) for name in ("chmod", "utime", "truncate")),
            *((os, name, partial(_with_path, self._to_write, 1, "dst")) for name in ("symlink", "link")),
            *((os, name, self._remove) for name in ("remove", "unlink", "rmdir")),
            *((os, name, self._rename) for name in ("rename", "replace")),
            (shutil, "rmtree", self._remove),
            (os, "open", self._open_descriptor),
            (os, "mkdir", self._make_folder),
            (os, "listdir", self._list),
            # These go to the file from native code.
            (torch, "save", partial(_with_path, self._to_write, 1, "f")),
            (torch.jit.ScriptModule, "save", partial(_with_path, self._to_write, 1, "f")),
        ]
        if find_spec("safetensors"):
            package, for_torch = import_module("safetensors"), import_module("safetensors.torch")
            wrappers.append((for_torch, "save_file", partial(_with_path, self._to_write, 1, "filename")))
            wrappers += [
                (one, "safe_open", partial(_with_path, self._to_read, 0, "filename")) for one in (package, for_torch)
            ]
        for owner, name, wrapper in wrappers:
            patches.wrap(owner, name, partial(_unless_relative_to_a_folder, wrapper))
        sys.addaudithook(self._refuse_other_changes)

    def _protected(self, path: Any) -> str:
        """The absolute path, or nothing if it may be written."""
        if not isinstance(path, str | bytes | os.PathLike) or not (name := os.fsdecode(path)):
            return ""
        is_a_device = name == os.devnull or name.startswith("\\\\.\\")
        return "" if is_a_device or (full := _folder(name)).startswith(self._free) else full[:-1]

    def _mirror(self, full: str) -> str:
        return str(self._root / full.replace(":", "").lstrip("\\/"))

    def _to_read(self, path: Any) -> Any:
        if not (self._written or self._removed) or not (full := self._protected(path)):
            return path
        mirror = self._mirror(full)
        is_removed = _folder(full).startswith(tuple(self._removed))
        # A folder that both have is the user's. Only `listdir` shows what is new in it.
        is_new = _kind(mirror) and not (_kind(mirror) == stat.S_IFDIR and _kind(full))
        return mirror if is_new or is_removed else path

    def _to_write(self, path: Any, *, keeps: bool = False) -> Any:
        if not (full := self._protected(path)):
            return path
        if not Path(full).parent.is_dir():
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(path))
        mirror = Path(self._mirror(full))
        mirror.parent.mkdir(parents=True, exist_ok=True)
        if keeps and self._to_read(full) == full and _kind(full):
            if Path(full).is_dir():
                mirror.mkdir(exist_ok=True)
            else:
                with _open(full, "rb") as source, _open(mirror, "wb") as copy:
                    shutil.copyfileobj(source, copy)
        self._written[os.fsdecode(path)] = None
        return str(mirror)

    def _to_change(self, path: Any) -> Any:
        return self._to_write(path, keeps=True)

    def _open(self, original: Any, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if not kwargs.get("opener"):  # which goes through `os.open`
            file = self._to_write(file, keeps="w" not in mode) if set(mode) & set("wax+") else self._to_read(file)
        return original(file, mode, *args, **kwargs)

    def _open_descriptor(self, original: Any, path: Any, flags: int, *args: Any, **kwargs: Any) -> Any:
        path = self._to_write(path, keeps=not flags & os.O_TRUNC) if flags & _WRITING else self._to_read(path)
        return original(path, flags, *args, **kwargs)

    def _make_folder(self, original: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        current = self._to_read(path)
        return original(current if _kind(current) else self._to_write(path), *args, **kwargs)

    def _list(self, original: Any, path: Any = ".") -> Any:
        names, full = original(self._to_read(path)), self._protected(path)
        if not full or isinstance(path, bytes):
            return names
        names += original(mirror) if _kind(mirror := self._mirror(full)) == stat.S_IFDIR else []
        return [name for name in dict.fromkeys(names) if _kind(self._to_read(Path(full, name)))]

    def _remove(self, original: Any, path: Any, *args: Any, **kwargs: Any) -> None:
        if not (full := self._protected(path)):
            original(path, *args, **kwargs)
            return
        if _kind(self._mirror(full)) or not _kind(self._to_read(full)):
            original(self._mirror(full), *args, **kwargs)
        self._removed.add(_folder(full))

    def _rename(self, original: Any, src: Any, dst: Any, **kwargs: Any) -> None:
        if full := self._protected(src):
            if Path(full).is_dir() and self._to_read(full) == full:
                shutil.copytree(full, self._mirror(full), dirs_exist_ok=True, copy_function=self._copy_if_old)
            src = self._to_change(src)
        original(src, self._to_write(dst), **kwargs)
        self._removed |= {_folder(full)} if full else set()

    def _copy_if_old(self, source: str, _: str) -> None:
        self._to_change(source)

    def _refuse_other_changes(self, event: str, args: tuple[Any, ...]) -> None:
        """For code that took its functions from `os` before they were replaced."""
        if event not in _CHANGES or (event == "open" and not args[2] & _WRITING):
            return
        is_relative_to_a_folder = event in ("os.remove", "os.rmdir") and args[1] not in (None, -1)
        for path in () if is_relative_to_a_folder else args[: _CHANGES[event]]:
            if _kind(full := self._protected(path)):
                raise PermissionError(errno.EACCES, "torchvet doctor keeps the script from changing this file", full)


def _folder(path: Any) -> str:
    """Absolute, and with a separator at its end, so that it is the start of all that lies inside."""
    return os.path.join(os.path.abspath(path), "")  # noqa: PTH100, PTH118 - pathlib would ask the file system


def _kind(path: Any) -> int:
    """The type of what really lies there, or 0."""
    with suppress(OSError, ValueError):
        return stat.S_IFMT(_lstat(path).st_mode)
    return 0


def _with_path(change: Callable[[Any], Any], place: int, name: str, original: Any, *args: Any, **kwargs: Any) -> Any:
    if len(args) > place:
        return original(*args[:place], change(args[place]), *args[place + 1 :], **kwargs)
    return original(*args, **kwargs | ({name: change(kwargs[name])} if name in kwargs else {}))


def _unless_relative_to_a_folder(wrapper: Callable[..., Any], original: Any, *args: Any, **kwargs: Any) -> Any:
    """Such a folder was opened by a path that has been mapped."""
    if any(value is not None for name, value in kwargs.items() if name.endswith("dir_fd")):
        return original(*args, **kwargs)
    return wrapper(original, *args, **kwargs)
