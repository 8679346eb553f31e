"""The real editor in a headless Chromium, which can reach the one server and nothing else."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Page, sync_playwright

from erasure.cli.client import Client
from erasure.cli.demo import editor_url

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@contextmanager
def editor(client: Client, width: int = 1600, height: int = 1000) -> Iterator[Page]:
    """With the sandbox tour open, by the demo's link."""
    if not (chromium := shutil.which("chromium")):
        subprocess.run([sys.executable, "-m", "playwright", "install", "chromium"], check=True)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=_QUIET)
        page = browser.new_page(viewport={"width": width, "height": height})
        page.route(lambda url: not url.startswith(client.url), lambda route: route.abort())
        page.goto(editor_url(client))
        wait_for_tour(page)
        yield page
        browser.close()


def wait_for_tour(page: Page) -> None:
    page.wait_for_function("!!window.app?.graph?.nodes?.some(node => node.type === 'ErasureMapRoute')", timeout=90_000)
