"""Imports point one way: up the list of docs/architecture.md."""

import ast
import re

from support import ROOT

SOURCE = ROOT / "src" / "torchvet"
PAGE = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
CELLS = re.findall(r"^1\. ([^:\n]*)", PAGE, re.MULTILINE)
ROWS = {part: row for row, cell in enumerate(CELLS) for part in re.findall(r"`(\w+)", cell)}
FILES = {path: path.relative_to(SOURCE).parts[0].removesuffix(".py") for path in SOURCE.rglob("*.py")}


def parts_imported_by(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [f"{getattr(node, 'module', '')}.{alias.name}".strip(".") for alias in node.names]
            yield from (name.split(".")[1] for name in names if name.startswith("torchvet."))


def test_the_list_has_every_part():
    assert ROWS.keys() == set(FILES.values()) - {"__init__", "__main__"}


def test_a_part_imports_only_from_the_rows_above_it():
    downward = [
        f"{path.relative_to(SOURCE)} imports {other}"
        for path, part in FILES.items()
        if part in ROWS
        for other in parts_imported_by(path)
        if other in ROWS and other != part and ROWS[other] >= ROWS[part]
    ]
    assert downward == []


def test_modules_that_are_named_in_strings_exist():
    """Workers and faults import them by name, where no linter looks."""
    text = "\n".join(path.read_text(encoding="utf-8") for path in FILES)
    names = re.findall(r'"torchvet\.([\w.]+):\w+"', text)
    names += [f"integrations.{name}" for name in re.findall(r'_integration\("([\w.]+)"\)', text)]
    assert names and [name for name in names if not (SOURCE / f"{name.replace('.', '/')}.py").is_file()] == []
