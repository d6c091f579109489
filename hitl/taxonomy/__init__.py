"""The attributes that a workspace detects."""

from hitl.taxonomy.attributes import PERSONAL_DATA, Attribute, Taxonomy
from hitl.taxonomy.loading import BUILT_IN_NAMES, create_taxonomy, load_built_in, load_taxonomy, serialize_taxonomy

__all__ = [
    "BUILT_IN_NAMES",
    "PERSONAL_DATA",
    "Attribute",
    "Taxonomy",
    "create_taxonomy",
    "load_built_in",
    "load_taxonomy",
    "serialize_taxonomy",
]
