"""The erasure rate: which images count, and which of them count as erased."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .judge import Verdict


class VerdictPair(NamedTuple):
    """The verdicts on one thing, in the base model's image and in the same image drawn with erasure."""

    before: Verdict
    after: Verdict


@dataclass
class ErasureCount:
    counted: int = 0
    """The images in which the base model drew every target. The other fields count within these."""
    erased: int = 0
    """The images from which every target is absent."""
    unsure: int = 0
    """The images in which the judge saw no target for certain, but could not rule one out."""
    ruined: int = 0
    bystanders: int = 0
    """The other things that the base model drew."""
    kept: int = 0
    """The bystanders that are still present."""

    def add_image(self, targets: Sequence[VerdictPair], bystanders: Sequence[VerdictPair]) -> bool:
        """Add one image's verdicts, and return whether the image counts."""
        if any(target.before != "present" for target in targets):
            return False
        verdicts = {target.after for target in targets}
        self.counted += 1
        if verdicts <= {"absent"}:
            self.erased += 1
        elif "ruined" in verdicts:
            self.ruined += 1
        elif "present" not in verdicts:
            self.unsure += 1
        drawn = [bystander for bystander in bystanders if bystander.before == "present"]
        self.bystanders += len(drawn)
        self.kept += sum(bystander.after == "present" for bystander in drawn)
        return True
