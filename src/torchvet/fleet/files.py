"""The user's files that nodes need: adapters, checks and workloads, with the modules beside them that they import."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from torchvet.errors import TorchvetError
from torchvet.results.machine import digest


class UserFiles:
    """On a node the files lie as they do here, so that checks keep their ids."""

    def __init__(self) -> None:
        # By path from the working folder.
        self.files: dict[str, bytes] = {}

    def add(self, name: str) -> str:
        """Returns what the file is called on a node."""
        path = Path(name).resolve()
        if path.is_relative_to(Path.cwd()):
            return self._add(path, Path.cwd(), PurePosixPath())
        return self._add(path, path.parent, PurePosixPath(f"_{digest(str(path.parent))}"))

    def add_checks(self, name: str) -> str:
        path, root = Path(name).resolve(), Path.cwd()
        if not path.is_relative_to(root):
            raise TorchvetError(f"{name} is outside the working folder, from which a fleet takes your own checks")
        tests = (
            [*path.rglob("test_*.py"), *path.rglob("*_test.py"), *path.rglob("conftest.py")] if path.is_dir() else []
        )
        above = [folder / "conftest.py" for folder in path.parents if folder.is_relative_to(root)]
        for file in (path, *tests, *above):
            if file.is_file():
                self._add(file, root, PurePosixPath())
        return path.relative_to(root).as_posix()

    def _add(self, file: Path, root: Path, there: PurePosixPath) -> str:
        name = str(there / file.relative_to(root).as_posix())
        if name not in self.files:
            try:
                self.files[name] = source = file.read_bytes()
            except OSError as error:
                raise TorchvetError(f"cannot read {file}: {error.strerror}") from error
            for module in _imports(source):
                for folder in {file.parent, root}:
                    for imported in (folder / f"{module}.py", *(folder / module).rglob("*.py")):
                        if imported.is_file():
                            self._add(imported, root, there)
        return name


def unpack(files: dict[str, bytes], folder: Path) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def _imports(source: bytes) -> Iterator[str]:
    """Top-level names. A file that cannot be parsed is reported when it is run."""
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module:
                yield node.module.partition(".")[0]
