"""Derives from the taxonomy which entity types to extract, and which of them are a head's input columns."""

from dataclasses import dataclass
from typing import Self

from hitl.context import WorkspaceContext
from hitl.core.errors import HitlError
from hitl.inference.components import load_recognizer, load_recognizers
from hitl.inference.model_spec import make_relative_reference
from hitl.taxonomy import Taxonomy
from training.common.entities import BUILT_IN_ENTITY_TYPES
from training.common.hashing import hash_strings


@dataclass(frozen=True)
class EntitySearch:
    """What to extract from each image. The default extracts nothing.

    Attributes:
        recognizer_references: The plug-ins that run beside the built-in recognizers.
        keys: The entity types and one key for each plug-in. An extraction that lacks any of them is repeated.
    """

    entity_types: frozenset[str] = frozenset()
    recognizer_references: tuple[str, ...] = ()
    keys: frozenset[str] = frozenset()

    @classmethod
    def from_context(cls, context: WorkspaceContext) -> Self:
        """Raises `HitlError` if an attribute lists an entity type that no recognizer provides."""
        references = context.settings.components.recognizers
        text_types = {name for recognizer in load_recognizers(references) for name in recognizer.entity_types}
        _check_entity_types(context.taxonomy, text_types.union(BUILT_IN_ENTITY_TYPES))
        requested_types = frozenset(_list_requested_types(context.taxonomy))
        if requested_types.isdisjoint(text_types):
            return cls(requested_types, (), requested_types)
        entity_types = requested_types | text_types  # one OCR pass finds them all
        plugin_keys = {f"@{hash_strings(make_relative_reference(name, context.paths.root))}" for name in references}
        return cls(entity_types, references, entity_types | plugin_keys)

    def to_stored(self) -> str:
        """Returns the value of `EntityExtraction.entity_types`."""
        return " ".join(sorted(self.keys))

    def is_covered_by(self, stored: str | None) -> bool:
        """Whether an extraction with this value of `EntityExtraction.entity_types` can be used."""
        return self.keys.issubset((stored or "").split())


def list_entity_columns(taxonomy: Taxonomy) -> tuple[str, ...]:
    """Returns a new head's entity columns: the built-in types, then the plug-ins' types that `taxonomy` uses."""
    return tuple(dict.fromkeys([*BUILT_IN_ENTITY_TYPES, *_list_requested_types(taxonomy)]))


def list_required_recognizers(search: EntitySearch, entity_columns: tuple[str, ...]) -> tuple[str, ...]:
    """Returns the plug-ins of `search` that provide any of a head's `entity_columns`."""
    return tuple(
        reference
        for reference in search.recognizer_references
        if not set(load_recognizer(reference).entity_types).isdisjoint(entity_columns)
    )


def _list_requested_types(taxonomy: Taxonomy) -> list[str]:
    return [name for attribute in taxonomy.attributes for name in attribute.entity_types]


def _check_entity_types(taxonomy: Taxonomy, known_types: set[str]) -> None:
    for attribute in taxonomy.attributes:
        for name in attribute.entity_types:
            if name not in known_types:
                raise HitlError(
                    f"The attribute '{attribute.id}' lists '{name}' in `clues`, but no recognizer provides that entity "
                    f"type. Choose from {', '.join(sorted(known_types))}, or add one to components.recognizers."
                )
