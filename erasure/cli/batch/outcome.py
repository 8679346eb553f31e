"""Run one job on one server, and fetch what it made."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from ...reporting.errors import ErasureError
from ..client import Client, Graph, LostError, UnreachableError
from .workflow import Workflow


@dataclass(frozen=True)
class Outcome:
    files: list[tuple[str, bytes]] = field(default_factory=list)
    """Each with its suffix, which is all that is taken from the server's name for it."""
    reports: dict[str, Any] = field(default_factory=dict)
    """By the node's title."""
    error: str = ""


def _suffix(name: str) -> str:
    return found[0].lower() if (found := re.search(r"\.[A-Za-z0-9]{1,12}\Z", name)) else ".bin"


def _fetch(client: Client, workflow: Workflow, outputs: dict[str, Any]) -> Outcome:
    """Previews are fetched only if the workflow saves nothing: they may show what it withholds."""
    files, reports, wanted = [], {}, "output" if workflow.saves else "temp"
    for node in sorted(outputs.keys() & workflow.nodes.keys(), key=lambda key: (len(key), key)):
        if texts := outputs[node].get("report"):
            reports[workflow.label(node)] = dict(json.loads(texts[0]))
        for values in outputs[node].values():
            for file in values if isinstance(values, list) else ():
                if isinstance(file, dict) and "filename" in file and file.get("type") == wanted:
                    files.append((_suffix(file["filename"]), client.download(file)))
    return Outcome(files, reports)


def attempt(client: Client, graph: Graph, prompt_id: str, sent: bool = False) -> Outcome:
    """A job that may have been `sent` before is not run again if the server still has it."""
    try:
        if not (sent and client.knows(prompt_id)):
            client.queue(graph, prompt_id=prompt_id)
        return _fetch(client, Workflow(graph.nodes), client.wait(prompt_id).outputs)
    except (UnreachableError, LostError):
        raise
    except ErasureError as error:
        return Outcome(error=str(error))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        return Outcome(error=f"The reply from {client.name} is not ComfyUI's ({error!r}).")
