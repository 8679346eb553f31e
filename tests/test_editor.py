"""The real frontend, in Chromium."""

import json
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from erasure.cli.demo import build_tour, editor_url

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def page(server):
    if not (chromium := shutil.which("chromium")):
        subprocess.run([sys.executable, "-m", "playwright", "install", "chromium"], check=True)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = browser.new_page(viewport={"width": 1600, "height": 1000})
        page.route(lambda url: not url.startswith(server.client.url), lambda route: route.abort())
        page.goto(editor_url(server.client))
        page.wait_for_function(
            "window.app?.graph?.nodes?.some(node => node.type === 'ErasureMapRoute')", timeout=90_000
        )
        yield page
        browser.close()


def test_the_demos_link_opens_the_workflow_that_the_demo_ran(page):
    opened = page.evaluate("async () => (await app.graphToPrompt()).output")
    ran = json.loads(json.dumps(build_tour().graph.nodes))
    assert opened.keys() == ran.keys()
    for key, node in ran.items():
        assert opened[key]["class_type"] == node["class_type"]
        assert {name: opened[key]["inputs"][name] for name in node["inputs"]} == node["inputs"]
        assert "summary" not in opened[key]["inputs"]


def test_a_node_shows_what_it_erased_as_text(page, studio, fresh):
    name = "<i>Zed</i>"
    mappers = studio.train_mappers(studio.add("ErasureConcept", name=name, kind="person"), fresh, steps=150)
    studio.add("PreviewAny", source=studio.map_route(studio.encode(f"a photo of {name} at sea"), mappers)(1))
    page.evaluate(
        "async prompt => { await app.loadApiJson(prompt, 'test'); await app.queuePrompt(0, 1) }", studio.nodes
    )
    expect(page.locator(".erasure-report", has_text="Erased")).to_have_text(f"Erased: {name}", timeout=90_000)
    expect(page.locator(".erasure-report", has_text="Trained")).to_have_text(f"Trained: {name}")
