"""The real editor in a headless Chromium, which can reach the one server and nothing else."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from playwright.sync_api import Page, sync_playwright

from erasure.cli.client import Client
from erasure.cli.demo import editor_url
from erasure.cli.graph import Graph

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@contextmanager
def editor(client: Client, width: int = 1600, height: int = 1000) -> Iterator[Page]:
    """Open the editor on the sandbox tour, by the link that the demo prints."""
    chromium = shutil.which("chromium")
    if not chromium:
        subprocess.run([sys.executable, "-m", "playwright", "install", "chromium"], check=True)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=_QUIET)
        page = browser.new_page(viewport={"width": width, "height": height})
        page.route(lambda url: not url.startswith(client.url), lambda route: route.abort())
        open_tour(page, client)
        yield page
        browser.close()


def open_tour(page: Page, client: Client) -> None:
    page.goto(editor_url(client))
    ready = "window.app?.extensionManager?.workflow.activeWorkflow?.filename.startsWith('sandbox_tour')"
    page.wait_for_function(f"!!({ready} && app.rootGraph.nodes.length)", timeout=90_000)


def run(page: Page) -> str:
    """Press Run, and return "execution_success" or the error's message."""
    return page.evaluate("""() => new Promise(resolve => {
        for (const end of ["execution_success", "execution_error"])
            app.api.addEventListener(end, ({detail}) => resolve(detail.exception_message ?? end), {once: true});
        app.queuePrompt(0, 1);
    })""")


def load(page: Page, graph: Graph) -> None:
    nodes = with_defaults(Client(page.evaluate("location.origin")), graph.nodes)
    page.evaluate("nodes => app.loadApiJson(nodes, 'test')", nodes)


def _defaults(client: Client, class_type: str) -> dict[str, Any]:
    """Return the value that each optional widget of a class starts with. A list starts with its first choice."""
    (info,) = client.request("GET", f"object_info/{class_type}").json().values()
    defaults = {}
    for name, (_, *more) in info["input"].get("optional", {}).items():
        options = more[0] if more else {}
        if options.get("default") is not None:
            defaults[name] = options["default"]
        elif options.get("options"):
            defaults[name] = options["options"][0]
    return defaults


def with_defaults(client: Client, nodes: dict[str, Any]) -> dict[str, Any]:
    """Fill in the widgets that a graph leaves out. The editor would give each the value that its namesake last had."""
    return {
        key: node | {"inputs": _defaults(client, node["class_type"]) | node["inputs"]} for key, node in nodes.items()
    }
