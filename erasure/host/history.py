"""A report from a node that has already finished: a MODEL patch does its work inside a later sampler."""

from typing import Any

from server import PromptServer

from .editor import send


def publish(node_id: str, ui: dict[str, list[Any]]) -> None:
    """Show `ui` in the editor, and add it to the node's outputs in this prompt's entry of /history.

    The node's own UI output will not do: the host caches it, and shares it between the entries of several prompts.
    So it joins the entry as the queue files it, through a wrapper that then removes itself.
    """
    send("executed", {"node": node_id, "display_node": node_id, "output": ui})
    queue = PromptServer.instance.prompt_queue
    file_entry = queue.task_done

    def task_done(item_id: Any, entry: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        queue.task_done = file_entry
        outputs = entry.get("outputs", {})
        earlier = outputs.get(node_id, {})
        outputs = outputs | {node_id: earlier | {key: [*values, *earlier.get(key, [])] for key, values in ui.items()}}
        return file_entry(item_id, entry | {"outputs": outputs}, *args, **kwargs)

    queue.task_done = task_done
