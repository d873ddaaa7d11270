"""A check's source with all that it uses, as one script that needs only torch and pytest."""

from __future__ import annotations

import ast
import re
from functools import cache
from pathlib import Path

from torchvet.bundled import CONFORMANCE, PACKAGE
from torchvet.results.vocabulary import AREAS

# Plain forms of the suite's fixtures and helpers.
_STAND_INS = Path(__file__).with_name("stand_ins.py.in")
# What the stand-in of `backend` has, and the fixtures that have none.
_BEYOND_STAND_INS = re.compile(
    r"\bbackend\.(?!index|device\(|synchronize|absent_dtypes)|oracle\.precision|\b(fresh_process|ranks|allowance|max_memory|examiner)\b"
)
_COPIED = ("torchvet.testing.", "torchvet.workloads.", "torchvet.errors", "torchvet.calls.call", "torchvet.oracle.")
_MOST_LINES = 400
_MAIN = """\
import sys

import pytest

if __name__ == "__main__":

    class Names:
        def pytest_make_parametrize_id(self, val):
            return str(val).removeprefix("torch.") if type(val).__name__ == "dtype" else None

    sys.exit(pytest.main(["-q", "-pno:cacheprovider", "--tb=short", __file__ + {name!r}], plugins=[Names()]))
"""


class _NeedsTorchvet(Exception):
    pass


def find_check(check_id: str) -> tuple[Path, str] | None:
    """The file of this torchvet's suite that has the check, and its function's name."""
    area, _, name = check_id.partition("[")[0].partition("::")
    for path in sorted((CONFORMANCE / area).glob("test_*.py")) if area in AREAS else ():
        if any(isinstance(node, ast.FunctionDef) and node.name == name for node in _parsed(path)[0]):
            return path, name
    return None


def source_in_its_file(path: Path, name: str) -> str:
    """The check's function, after the imports, constants and helpers of its file that it uses."""
    statements = _parsed(path)[0]
    needed = [node for node in statements if name in _defines(node)]
    for node in needed:  # it grows
        needed += [other for other in statements if other not in needed and _defines(other) & _uses(node)]
    return "\n".join(_text(path, node) for node in statements if node in needed).strip()


def standalone_script(check_id: str, loading: str) -> str | None:
    """None if the check needs more of torchvet than a short script can hold."""
    if not (loading and (found := find_check(check_id))):
        return None
    bundle = _Bundle()
    try:
        bundle.add(*found)
    except _NeedsTorchvet:
        return None
    code = "\n".join([*sorted(bundle.imports), *bundle.definitions])
    if _BEYOND_STAND_INS.search("\n".join(bundle.copied)) or code.count("\n") > _MOST_LINES:
        return None
    main = _MAIN.format(name="::" + check_id.partition("::")[2])
    return f"from __future__ import annotations\n\n{main}\n{loading}\n\n{code}\n"


class _Bundle:
    """Definitions from several files, each after those that it uses."""

    def __init__(self) -> None:
        self.imports: set[str] = set()
        self.definitions: list[str] = []
        # Those that are no stand-ins.
        self.copied: list[str] = []
        self._homes: dict[str, Path] = {}

    def add(self, path: Path, name: str) -> None:
        nodes = [node for node in _parsed(path)[0] if name in _defines(node)]
        has_stand_in = any(name in _defines(node) for node in _parsed(_STAND_INS)[0] if not _is_import(node))
        is_own = any(not _is_import(node) for node in nodes) and not path.is_relative_to(PACKAGE / "testing")
        if has_stand_in and path != _STAND_INS and not is_own:
            self.add(_STAND_INS, name)
        elif nodes and isinstance(nodes[0], ast.Import | ast.ImportFrom):
            self._import(nodes[0], name)
        elif nodes and self._homes.setdefault(name, path) != path:
            raise _NeedsTorchvet  # two files use the name
        else:
            for node in nodes:
                self._define(path, node)

    def _define(self, path: Path, node: ast.stmt) -> None:
        if (key := f"{path}:{node.lineno}") in self._homes:
            return
        self._homes[key] = path
        for name in sorted(_uses(node)):
            self.add(path, name)
        self.definitions.append(_text(path, node))
        self.copied += self.definitions[-1:] * (path != _STAND_INS)

    def _import(self, node: ast.Import | ast.ImportFrom, name: str) -> None:
        [alias] = [one for one in node.names if (one.asname or one.name).partition(".")[0] == name][:1]
        module = (node.module or "") if isinstance(node, ast.ImportFrom) else alias.name
        if not module.startswith("torchvet"):
            self.imports.add(ast.unparse(type(node)(**{**vars(node), "names": [alias]})))
            return
        path = PACKAGE.joinpath(*module.split(".")[1:]).with_suffix(".py")
        if alias.asname or not (module.startswith(_COPIED) and path.is_file()):
            raise _NeedsTorchvet
        self.add(path, name)


@cache
def _parsed(path: Path) -> tuple[list[ast.stmt], list[str]]:
    text = path.read_text(encoding="utf-8")
    return ast.parse(text).body, text.splitlines()


def _is_import(node: ast.stmt) -> bool:
    return isinstance(node, ast.Import | ast.ImportFrom)


def _defines(node: ast.stmt) -> set[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return {node.name}
    if isinstance(node, ast.Import | ast.ImportFrom):
        return {(alias.asname or alias.name).partition(".")[0] for alias in node.names}
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)}


def _uses(node: ast.AST) -> set[str]:
    """Names, and the parameters of checks and fixtures. Annotations are never evaluated."""
    found = {node.id} if isinstance(node, ast.Name) else set()
    if isinstance(node, ast.FunctionDef) and (node.name.startswith("test_") or node.decorator_list):
        found |= {one.arg for one in node.args.args}
    if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "usefixtures":
        found |= {str(one.value) for one in node.args if isinstance(one, ast.Constant)}
    for field, value in ast.iter_fields(node):
        for child in () if field in ("annotation", "returns") else value if isinstance(value, list) else [value]:
            found |= _uses(child) if isinstance(child, ast.AST) else set()
    return found


def _text(path: Path, node: ast.stmt) -> str:
    first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
    gap = "\n\n" * isinstance(node, ast.FunctionDef | ast.ClassDef)
    return gap + "\n".join(_parsed(path)[1][first - 1 : node.end_lineno]) + gap[:1]
