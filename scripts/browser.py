"""The machine's own Chromium, for the page's tests and its benchmark."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, sync_playwright

_OFFLINE = ("--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update")


class NoChromium(Exception):
    pass


@contextmanager
def chromium() -> Iterator[Browser]:
    names = (os.environ.get("TORCHVET_CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        raise NoChromium("no chromium is on the PATH: install it, or name one in TORCHVET_CHROMIUM")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_OFFLINE)
        try:
            yield browser
        finally:
            browser.close()
