"""Every number that the router's training and matching depend on.

Counts were chosen to keep training short. Shares and cosines were tuned on flan-t5-small and flan-t5-base, unless a
comment names another source. Those that could hide a match on another encoder are only upper bounds: training lowers
them as far as held-out sentences from the user's own encoder require.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class RouterSettings:
    # Encoding. Padding is most of what an encode costs, so most training sentences get little of it.
    short_padding: int = 12
    """Padding tokens after a sentence. More of them hardly change its words."""
    long_padding: int = 64
    """Padding tokens after a prompt of a few words, where the padding outweighs the text."""
    fully_padded_every: int = 6
    """One sentence in this many gets all the padding that the encoder would add by itself."""

    # The normaliser.
    empty_directions: int = 8
    """How many principal directions of the empty prompt are projected out."""
    common_directions: int = 48
    """How many principal directions of ordinary text are projected out, at most."""
    probe_ridge: float = 0.3
    held_out_every: int = 5
    """One retained sentence in this many is left out of the fit, to calibrate the normaliser's thresholds."""
    calibration_prompts: int = 40
    calibration_words: int = 24
    """Further prompts of random words are held out too. A probe errs most on words that it has never seen."""
    veto_error_rate: float = 0.002
    """The share of held-out tokens that may be mistaken for padding, or for the middle of a word."""
    least_veto_recall: float = 0.3
    """A probe with less held-out recall is switched off. Real encoders reach 0.75 to 0.95, a random one 0.02."""
    text_error_rate: float = 0.01
    """The share of held-out tokens below the level from which the floor for text is worked out."""
    text_neighbours: int = 2
    """This many tokens on each side help to decide whether a token is text."""
    own_encoder_share: float = 0.4
    """A prompt is from this encoder if one token has this much of the usual overlap with the empty prompt."""
    mostly_text: float = 0.9
    """A prompt is also from this encoder if this share of its tokens look like its text."""
    padding_slack: int = 16
    """Tokens after the last certain word that are still searched. A word with a low weight looks like padding."""

    # Training examples.
    scenes: int = 18
    long_scenes: int = 4
    alias_scenes: int = 6
    spelling_scenes: int = 3
    """Short scenes for each further spelling of a name, such as its plural or its capitals."""
    lookalikes: int = 12
    """How many of the dictionary's nearest words become hard negatives."""
    bare_lookalikes: int = 4
    lookalike_score: float = 0.28
    """A dictionary word that scores less than this against the concept needs no pattern of its own."""

    # Thresholds. A pattern's usual score is what it gives sentences that were left out of its prototype.
    threshold_position: float = 0.2
    """A threshold lies this far from the best score on the retain set towards the pattern's usual score."""
    min_threshold_ratio: float = 0.72
    max_threshold_ratio: float = 0.85
    """Before calibration, a threshold lies between these shares of the usual score."""
    recall_gap: float = 0.02
    """Calibration lowers a threshold to this far under the lowest score of a held-out mention, if it lies above."""
    retain_gap: float = 0.08
    """Calibration stops this far above the best score on the retain set."""
    bare_score: float = 0.92
    """The usual score of a name that stands alone. It is under 1 only because another padding changes it."""
    container_margin: float = 0.5
    """A kept phrase that contains the name lets the concept through, so it must match more surely."""
    pooled_folds: int = 8
    pooled_shrinkage: float = 0.02
    pooled_gap: float = 0.2
    """The pooled probe, which reads about 1 on the concept, fires this far above its best value on other prompts."""
    pooled_outliers: float = 0.01
    """This share of the retain set may fire the pooled probe, since a few made-up compounds contain the name."""
    pooled_spreads: float = 6.0
    """The pooled probe fires this many standard deviations above what held-out clean prompts give."""

    # The final check.
    check_sentences: int = 10
    """With fewer, the residual of a name of many tokens is overstated, and sound Mappers are refused."""
    check_rounds: int = 3
    """How often the router is checked, and fitted again on what it missed, before training gives up."""

    # Matching.
    near_miss: float = 0.1
    """A pattern that scores this little under its threshold is reported as a near miss."""
    faint_share: float = 0.8
    """Once the pooled vector has shown a concept, this share of a threshold is enough to find its tokens."""
    terse_tokens: int = 11
    terse_share: float = 0.85
    """A prompt of at most `terse_tokens` needs only this share of a threshold: its words colour each other more, and
    it has few places for a false match."""


ROUTER = RouterSettings()
