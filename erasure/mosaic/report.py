"""What a finished run may claim."""

from typing import Any

from .sampling import Run


def report(run: Run) -> dict[str, Any]:
    """Describe the run. A concept is `erased` if its branch changed an image, and `suspected` if it was only chosen."""
    changed = run.coverage.branches(changed=True)
    erasing = [branch for branch in changed if branch.erases]
    erased = {branch.concept for branch in erasing}
    # Several prompts can choose one concept. The reason of a branch that erased it comes last, and so is kept.
    reasons = {branch.concept: branch.reason for branch in [*run.coverage.branches(changed=False), *changed, *erasing]}
    for branch in run.coverage.missed:
        reasons[branch.concept] = f"{branch.reason}; its mask stayed empty, so it acted on the whole image"
    chosen = [concept for concept in run.concepts if concept in reasons]
    return {
        "erased": [concept.name for concept in chosen if concept in erased],
        "suspected": [concept.name for concept in chosen if concept not in erased],
        "branches": [list(names) for names in run.trace.masks],
        "why": {concept.name: reasons[concept] for concept in chosen},
        "mode": run.settings.mode,
        "steps": run.schedule.steps,
        "blended_steps": len(run.schedule.blended) if run.trace.masks else 0,
        "loaded": len(run.concepts),
    }
