"""Keeping a script's writes from the user's files. They go to a scratch folder, from which it reads them back."""

from __future__ import annotations

import builtins
import errno
import io
import os
import pkgutil
import shutil
import stat
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from torchvet.backend.patches import Patches

_WRITING = os.O_WRONLY | os.O_RDWR
# Downloads and compiled kernels go there, and are worth keeping.
_CACHES = ("XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "TORCH_HOME", "KERAS_HOME")
_READERS = ("stat", "lstat", "access", "readlink", "chdir", "listxattr", "getxattr")
_CHANGERS = ("chmod", "utime", "truncate", "setxattr")
# These go to the file from native code: each with the place and the keyword of its path.
_NATIVE_WRITERS = {
    **{f"torch{part}:save": (1, "f") for part in ("", ".serialization", ".export")},
    "torch.jit:ScriptModule.save": (1, "f"),
    "torch.jit:RecursiveScriptModule.save": (1, "f"),
    "safetensors.torch:save_file": (1, "filename"),
    "safetensors.numpy:save_file": (1, "filename"),
    "tokenizers:Tokenizer.save": (1, "path"),
    "tokenizers.models:Model.save": (1, "folder"),
}
_NATIVE_READERS = {
    **{f"torch{part}:load": (0, "f") for part in ("", ".serialization", ".export", ".jit")},
    **{f"safetensors{part}:safe_open": (0, "filename") for part in ("", ".torch", ".numpy")},
}
# The events that Python announces before it changes a file, and how many of their first arguments are paths.
_CHANGES = {"open": 1, "os.remove": 1, "os.rmdir": 1, "os.truncate": 1, "os.rename": 2}
_lstat, _open = os.lstat, builtins.open


class Overlay:
    def __init__(self, scratch: Path) -> None:
        scratch = scratch.resolve()
        self._root, self._temporary = scratch / "overlay", scratch / "temporary"
        self._temporary.mkdir(exist_ok=True)
        caches = [Path.home() / ".cache", *(os.environ[name] for name in _CACHES if os.environ.get(name))]
        # A cache that holds the working folder is not one.
        free = [one for one in map(_folder, caches) if not _folder(".").startswith(one)]
        self._free = (_folder(scratch), *free, *map(_folder, ("/dev", "/proc", "/sys")))
        self._removed: set[str] = set()
        self._written: dict[str, None] = {}
        # The path by which each descriptor was opened.
        self._opened: dict[int, str] = {}

    @property
    def files(self) -> list[str]:
        """Those that the script believes it has left."""
        return [path for path in self._written if _kind(self._to_read(path)) == stat.S_IFREG]

    def install(self, patches: Patches) -> None:
        patches.set(tempfile, "tempdir", str(self._temporary))
        patches.set(sys, "dont_write_bytecode", True)
        wrappers: list[tuple[Any, str, Callable[..., Any]]] = [
            *((owner, "open", self._open) for owner in (builtins, io)),
            (tarfile, "bltn_open", self._open),
            *((os, name, partial(_with_path, self._to_read, 0, "path")) for name in _READERS if hasattr(os, name)),
            *((os, name, partial(_with_path, self._to_change, 0, "path")) for name in _CHANGERS if hasattr(os, name)),
            *((os, name, partial(_with_path, self._to_name, 1, "dst")) for name in ("symlink", "link")),
            (os, "link", partial(_with_path, self._to_change, 0, "src")),  # both names share one file
            *((os, name, self._remove) for name in ("remove", "unlink", "rmdir")),
            *((os, name, self._rename) for name in ("rename", "replace")),
            (shutil, "rmtree", self._remove),
            (os, "open", self._open_descriptor),
            (os, "mkdir", self._make_folder),
            (os, "scandir", self._scan),
            (os, "listdir", self._list),
        ]
        for functions, change in ((_NATIVE_WRITERS, self._to_write), (_NATIVE_READERS, self._to_read)):
            for path, place in functions.items():
                owner, _, name = path.replace(":", ".").rpartition(".")
                if find_spec(path.partition(".")[0].partition(":")[0]):
                    wrappers.append((pkgutil.resolve_name(owner), name, partial(_with_path, change, *place)))
        for owner, name, wrapper in wrappers:
            patches.wrap(owner, name, partial(self._with_whole_paths, wrapper, name == "symlink"))
        sys.addaudithook(self._refuse_other_changes)
        patches.call_when_spawned(_install_again, self._root.parent)

    def _with_whole_paths(self, wrapper: Any, is_symlink: bool, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        """A path may be given relative to an open folder, as in `os.fwalk`."""
        given = list(args)
        for keyword, place in (("dir_fd", int(is_symlink)), ("src_dir_fd", 0), ("dst_dir_fd", 1)):
            if (folder := kwargs.pop(keyword, None)) is not None:
                if folder not in self._opened or place >= len(given):
                    raise PermissionError(errno.EACCES, "torchvet doctor cannot tell which folder this is")
                given[place] = str(Path(self._opened[folder], os.fsdecode(given[place])))
        return wrapper(original, *given, **kwargs)

    def _protected(self, path: Any) -> str:
        """The absolute path, or nothing if it may be written."""
        if not isinstance(path, str | bytes | os.PathLike) or not (name := os.fsdecode(path)):
            return ""
        is_a_device = name == os.devnull or name.startswith("\\\\.\\")
        full, root = _folder(name), _folder(self._root)
        if full.startswith(root) and not os.path.isabs(name):  # noqa: PTH117 - the script has moved into a new folder
            inner = full.removeprefix(root)
            full = inner.replace(os.sep, f":{os.sep}", 1) if sys.platform == "win32" else os.sep + inner
        return "" if is_a_device or full.startswith(self._free) else full[:-1]

    def _mirror(self, full: str) -> str:
        return str(self._root / full.replace(":", "").lstrip("\\/"))

    def _to_read(self, path: Any) -> Any:
        if not (self._written or self._removed) or not (full := self._protected(path)):
            return path
        mirror = self._mirror(full)
        is_removed = _folder(full).startswith(tuple(self._removed))
        # A folder that both have is the user's. Listing it shows what is new too.
        is_new = _kind(mirror) and not (_kind(mirror) == stat.S_IFDIR and _kind(full))
        return mirror if is_new or is_removed else path if _folder(path) == _folder(full) else full

    def _resolved(self, path: Any, *, follows: bool) -> Any:
        """A link that the script has made may lead to the user's files, even from a temporary folder."""
        is_in_scratch = isinstance(path, str | os.PathLike) and _folder(path).startswith(self._free[0])
        if not (full := self._protected(path) or (is_in_scratch and _folder(path)[:-1])):
            return path
        real = Path(full).resolve() if follows else Path(full).parent.resolve() / Path(full).name
        return path if str(real) == full else str(real)

    def _to_write(self, path: Any, *, keeps: bool = False, follows: bool = True) -> Any:
        if not (full := self._protected(real := self._resolved(path, follows=follows))):
            return real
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

    def _to_name(self, path: Any) -> Any:
        return self._to_write(path, follows=False)

    def _open(self, original: Any, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if not kwargs.get("opener"):  # which goes through `os.open`
            file = self._to_write(file, keeps="w" not in mode) if set(mode) & set("wax+") else self._to_read(file)
        return original(file, mode, *args, **kwargs)

    def _open_descriptor(self, original: Any, path: Any, flags: int, *args: Any, **kwargs: Any) -> Any:
        mapped = self._to_write(path, keeps=not flags & os.O_TRUNC) if flags & _WRITING else self._to_read(path)
        descriptor = original(mapped, flags, *args, **kwargs)
        self._opened[descriptor] = self._protected(path) or _folder(os.fsdecode(path))
        return descriptor

    def _make_folder(self, original: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        current = self._to_read(path)
        return original(current if _kind(current) else self._to_write(path), *args, **kwargs)

    def _scan(self, original: Any, path: Any = ".") -> Any:
        if not (self._written or self._removed) or not (full := self._protected(path)) or isinstance(path, bytes):
            return original(path)
        mirror = self._mirror(full)
        places = [self._to_read(path), *[mirror] * (_kind(mirror) == stat.S_IFDIR)]
        entries: dict[str, Any] = {}
        for place in places:
            # Of a folder that both have, the user's own entry stays.
            entries |= {one.name: one for one in list(original(place)) if not (one.name in entries and one.is_dir())}
        return _Entries(one for name, one in entries.items() if _kind(self._to_read(Path(full, name))))

    def _list(self, original: Any, path: Any = ".") -> Any:
        return [one.name for one in os.scandir(path)] if self._protected(path) else original(path)

    def _remove(self, original: Any, path: Any, *args: Any, **kwargs: Any) -> None:
        if not (full := self._protected(path := self._resolved(path, follows=False))):
            original(path, *args, **kwargs)
            return
        if _kind(self._mirror(full)) or not _kind(self._to_read(full)):
            original(self._mirror(full), *args, **kwargs)
        self._removed.add(_folder(full))

    def _rename(self, original: Any, src: Any, dst: Any, **kwargs: Any) -> None:
        if full := self._protected(src := self._resolved(src, follows=False)):
            if Path(full).is_dir() and self._to_read(full) == full:
                shutil.copytree(full, self._mirror(full), dirs_exist_ok=True, copy_function=self._copy_if_old)
            src = self._to_write(src, keeps=True, follows=False)
        original(src, self._to_name(dst), **kwargs)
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


class _Entries(nullcontext):  # type: ignore[type-arg]
    """What `os.scandir` returns."""

    def __init__(self, entries: Iterable[Any]) -> None:
        super().__init__(self)
        self._entries = iter(list(entries))

    def __iter__(self) -> _Entries:
        return self

    def __next__(self) -> Any:
        return next(self._entries)

    def close(self) -> None:
        self._entries = iter(())


def _install_again(scratch: Path) -> None:
    Overlay(scratch).install(Patches())


def _folder(path: Any) -> str:
    """Absolute, and with a separator at its end, so that it is the start of all that lies inside."""
    return os.path.join(os.path.abspath(path), "")  # noqa: PTH100, PTH118 - pathlib would ask the file system


def _kind(path: Any) -> int:
    """The type of what really lies there, or 0."""
    with suppress(OSError, ValueError):
        return stat.S_IFMT(_lstat(path).st_mode)
    return 0


def _with_path(change: Callable[[Any], Any], place: int, name: str, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    if len(args) > place:
        return original(*args[:place], change(args[place]), *args[place + 1 :], **kwargs)
    return original(*args, **kwargs | ({name: change(kwargs[name])} if name in kwargs else {}))
