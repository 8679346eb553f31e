"""The one error that the pack raises on purpose."""


class ErasureError(ValueError):
    """Erasure cannot go ahead. The message names the cause and the remedy."""
