"""The real editor in a headless Chromium, which can reach the one server and nothing else."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from playwright.sync_api import Page, sync_playwright

from erasure.cli.client import Client, Graph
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
        open_tour(page, client)
        yield page
        browser.close()


def open_tour(page: Page, client: Client) -> None:
    page.goto(editor_url(client))
    ready = "window.app?.extensionManager?.workflow.activeWorkflow?.filename.startsWith('sandbox_tour')"
    page.wait_for_function(f"!!({ready} && app.rootGraph.nodes.length)", timeout=90_000)


def run(page: Page) -> str:
    """Gives the event that ended the run."""
    return page.evaluate("""() => new Promise(resolve => {
        for (const end of ["execution_success", "execution_error"])
            app.api.addEventListener(end, ({detail}) => resolve(detail.exception_message ?? end), {once: true});
        app.queuePrompt(0, 1);
    })""")


def load(page: Page, graph: Graph) -> None:
    nodes = with_defaults(Client(page.evaluate("location.origin")), graph.nodes)
    page.evaluate("nodes => app.loadApiJson(nodes, 'test')", nodes)


def with_defaults(client: Client, nodes: dict[str, Any]) -> dict[str, Any]:
    """Where a graph from the API leaves a widget out, the editor gives it the value that its namesake last had."""
    filled = {}
    for key, node in nodes.items():
        (info,) = client.request("GET", f"object_info/{node['class_type']}").json().values()
        options = {name: [*spec, {}][1] for name, spec in info["input"].get("optional", {}).items()}
        defaults = {name: own.get("default", [*own.get("options", ()), None][0]) for name, own in options.items()}
        filled[key] = node | {
            "inputs": {name: one for name, one in defaults.items() if one is not None} | node["inputs"]
        }
    return filled
