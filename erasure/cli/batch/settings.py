"""The numbers by which a batch treats its servers. They are choices of policy, and none depends on a model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BatchSettings:
    patience: float = 120.0
    """The default for the seconds that a failing server is waited for. ComfyUI restarts well within that."""
    jobs_per_server: int = 2
    """One job runs while the next waits in the server's queue, so that it never idles during a download."""
    max_tries: int = 3
    """How often a job is sent, or its files are fetched, before that is given up."""
    pause: float = 0.5
    """The seconds to wait before a job is sent again."""
    servers_per_row: int = 3
    """On how many servers a failing row is tried."""
    strikes: int = 4
    """A server is taken out when this many of the rows that it failed have run elsewhere, with no success between."""
    ray_retries: int = 4
    """How often Ray places a job again after its node or its ComfyUI has died."""
