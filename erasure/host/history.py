"""A report from a node that has already finished: a MODEL patch does its work inside a later sampler."""

from typing import Any

from server import PromptServer


def publish(node_id: str, key: str, value: Any) -> None:
    """Add `value` to the node's outputs in this prompt's entry of /history.

    The node's own UI output will not do: the host caches it, and shares it between the entries of several prompts.
    So the value joins the entry as the queue files it, through a wrapper that then removes itself.
    """
    queue = PromptServer.instance.prompt_queue
    file_entry = queue.task_done

    def task_done(item_id: Any, entry: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        queue.task_done = file_entry
        outputs = entry.get("outputs", {})
        earlier = outputs.get(node_id, {})
        outputs = outputs | {node_id: earlier | {key: [value, *earlier.get(key, [])]}}
        return file_entry(item_id, entry | {"outputs": outputs}, *args, **kwargs)

    queue.task_done = task_done
