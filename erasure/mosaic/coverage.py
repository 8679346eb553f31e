"""Which branches have changed which images so far, and which must take a whole image."""

from .branches import Branch


class Coverage:
    """The state of each branch in each image of one run. Images are known by their index in the latent's batch."""

    def __init__(self) -> None:
        self._changed: dict[tuple[Branch, int], bool] = {}
        """For each branch that was chosen for an image, whether it has changed that image yet."""
        self._filling: set[tuple[Branch, int]] = set()
        self._unmasked_images: set[int] = set()
        self.missed: set[Branch] = set()
        """The branches whose mask stayed empty, so that the run had to start again."""

    def note_chosen(self, branch: Branch, image: int) -> None:
        self._changed.setdefault((branch, image), False)

    def note_changed(self, branch: Branch, image: int) -> None:
        self._changed[branch, image] = True

    def note_fills_frame(self, branch: Branch, image: int) -> None:
        self._filling.add((branch, image))

    def takes_whole_image(self, branch: Branch, image: int) -> bool:
        """Return whether the branch is applied to all of the image, in every pass."""
        if branch.has_no_place or (branch, image) in self._filling:
            return True
        return branch.required and image in self._unmasked_images

    def restart_if_missed(self) -> bool:
        """If a required branch has left an image unchanged, prepare to sample again, and return True.

        In such an image all required branches then go without masks, so no image misses twice.
        """
        misses = [key for key, changed in self._changed.items() if key[0].required and not changed]
        if not misses:
            return False
        self.missed |= {branch for branch, _ in misses}
        self._unmasked_images |= {image for _, image in misses}
        self._changed.clear()
        self._filling.clear()
        return True

    def branches(self, changed: bool) -> list[Branch]:
        """List the branches that have changed an image, or those that have left an image unchanged."""
        return [branch for (branch, _), state in self._changed.items() if state == changed]
