"""The errors that the pack raises on purpose."""


class ErasureError(ValueError):
    """Erasure cannot go ahead. The message names the cause and the remedy."""


class ConceptError(ErasureError):
    """One concept cannot be trained. The others of its run still can."""
