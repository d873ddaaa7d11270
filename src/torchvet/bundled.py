"""Where the checks and the built-in adapters lie."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent


def _folder(name: str) -> Path:
    # An editable install holds copies made at install time, so the checkout's own folders come first.
    checkout = PACKAGE.parents[1]
    if PACKAGE.parent.name == "src" and (checkout / name).is_dir():
        return checkout / name
    return PACKAGE / "_bundled" / name


BACKENDS = _folder("backends")
CONFORMANCE = _folder("conformance")
PYTEST_INI = PACKAGE / "plugin" / "pytest.ini"
