"""Write example_workflows/ from tools/workflows.py, through the real editor."""

import io
import json
import uuid
from pathlib import Path
from typing import Any

from PIL import Image, ImageOps
from playwright.sync_api import Page

from benchmarks.bench import server
from erasure.sandbox import models

from .browser import editor
from .workflows import MODELS, TEMPLATES, Template

FOLDER = Path(__file__).parents[1] / "example_workflows"
_THUMBNAIL = (512, 512)
_SHOW_ALL = """() => {
  const boxes = app.rootGraph.groups.map(group => group.boundingRect);
  const [right, bottom] = [Math.max(...boxes.map(b => b[0] + b[2])), Math.max(...boxes.map(b => b[1] + b[3]))];
  const scale = app.canvas.ds.scale = Math.min(1400 / right, 700 / bottom);
  app.canvas.ds.offset = [100 / scale, 130 / scale];
  app.canvas.draw(true, true);
  return {x: 90, y: 120, width: right * scale + 20, height: bottom * scale + 20};
}"""


def _link(name: str) -> dict[str, str]:
    directory, repository, *path = MODELS[name]
    return {
        "name": name,
        "url": f"https://huggingface.co/{repository}/resolve/main/{[*path, name][0]}",
        "directory": directory,
    }


def _links(node: dict[str, Any]) -> list[dict[str, str]]:
    names = [models.T5_FILE] if node["class_type"] == "ErasureSandboxLoader" else node["inputs"].values()
    return [_link(name) for name in names if isinstance(name, str) and name in MODELS]


def write(page: Page, name: str, template: Template) -> None:
    links = {key: found for key, node in template.nodes.items() if (found := _links(node))}
    listed = [f"- `{one['directory']}/` [{one['name']}]({one['url']})" for own in links.values() for one in own]
    note = "\n\n".join([f"## {template.title}", template.note, "### Models", "\n".join(listed)])
    layout = {
        "nodes": template.nodes,
        "groups": [*template.groups.items()],
        "title": name,
        "note": note,
        "models": links,
    }
    script = Path(__file__).with_name("layout.js").read_text(encoding="utf-8").rstrip(";\n")
    workflow = json.loads(page.evaluate(script, layout)) | {"id": str(uuid.uuid5(uuid.NAMESPACE_OID, name))}
    (FOLDER / f"{name}.json").write_text(json.dumps(workflow, indent=1) + "\n", encoding="utf-8")

    page.evaluate("app.rootGraph.nodes.forEach(node => { node.has_errors = false })")
    clip = page.evaluate(_SHOW_ALL)
    page.wait_for_timeout(500)
    shot = Image.open(io.BytesIO(page.screenshot(clip=clip))).convert("RGB")
    ImageOps.pad(shot, _THUMBNAIL, color=shot.getpixel((2, 2))).save(FOLDER / f"{name}.jpg", quality=85)


def main() -> None:
    with server() as (client, _), editor(client) as page:
        page.add_style_tag(content=".p-toast, [data-testid='error-overlay'], .minimap-main-container { display: none }")
        for build in TEMPLATES:
            build(template := Template())
            write(page, build.__name__, template)


if __name__ == "__main__":
    main()
