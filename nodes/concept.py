"""Name what to erase."""

from collections.abc import Sequence

from comfy_api.latest import io

from ..erasure.concepts.concept import DEFAULT_REPLACEMENTS, KINDS, NOTHING, Concept, require_distinct
from .sockets import CATEGORY, Concepts


def _lines(name: str, tooltip: str, advanced: bool = False) -> io.Input:
    return io.String.Input(name, default="", multiline=True, optional=True, advanced=advanced, tooltip=tooltip)


class ErasureConcept(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        defaults = ", ".join(f"{kind}: {word}" for kind, word in DEFAULT_REPLACEMENTS.items())
        return io.Schema(
            node_id="ErasureConcept",
            display_name="Concept to Erase",
            category=CATEGORY,
            description="Names one thing that must not appear. Chain several, and feed them to a training node.",
            search_aliases=["unlearn", "forget", "block", "blocklist"],
            inputs=[
                io.String.Input(
                    "name", default="", tooltip="As prompts would say it. Letter case and plurals are covered."
                ),
                io.String.Input(
                    "replacement",
                    default="",
                    optional=True,
                    tooltip=f"What to draw instead, or '{NOTHING}'. Left blank, the kind decides ({defaults}).",
                ),
                _lines("aliases", "Other names for it, one a line. Synonyms are erased only if they are listed."),
                _lines("keep", "Things close to it that must stay as they are, one a line."),
                io.Combo.Input(
                    "kind", options=list(KINDS), tooltip="Picks the training prompts and the default replacement."
                ),
                _lines(
                    "scenes", "Training prompts of your own, one a line, with {} where the name goes.", advanced=True
                ),
                Concepts.Input("concepts", optional=True, tooltip="Concepts to add this one to."),
            ],
            outputs=[
                Concepts.Output("concepts", display_name="concepts", tooltip="The earlier concepts and this one.")
            ],
        )

    @classmethod
    def execute(cls, concepts: Sequence[Concept] = (), **fields: str) -> io.NodeOutput:
        chain = (*concepts, Concept.typed(**fields))
        require_distinct((concept.name for concept in chain), "Remove one of the nodes that name it.")
        return io.NodeOutput(chain)
