"""Loads taxonomies from the built-in files, the user's file, or a label file's categories."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

import tomlkit
from pydantic import ValidationError

from connectors.errors import describe_validation_error
from connectors.formats import read_dataset
from hitl.core.errors import HitlError
from hitl.core.toml import read_toml
from hitl.taxonomy.attributes import Attribute, Taxonomy

BUILT_IN_NAMES = ("gdpr24", "vispr68")


@cache
def load_built_in(name: str) -> Taxonomy:
    return load_taxonomy(Path(__file__).with_name(f"{name}.toml"))


def load_taxonomy(source: str | Path) -> Taxonomy:
    """`source` is a built-in name, a TOML file or a COCO file."""
    if str(source).lower() in BUILT_IN_NAMES:
        return load_built_in(str(source).lower())
    path = Path(source)
    if not path.is_file():
        raise HitlError(f"Unknown taxonomy '{source}'. Name {', '.join(BUILT_IN_NAMES)}, a TOML file or a COCO file.")
    try:
        if path.suffix.lower() == ".json":
            return create_taxonomy(read_dataset(path).categories)
        return Taxonomy.model_validate(read_toml(path))
    except ValidationError as error:
        raise HitlError(f"{path} is not a valid taxonomy: {describe_validation_error(error)}.") from None


def create_taxonomy(category_names: Iterable[str]) -> Taxonomy:
    """The names become the ids. A name that a built-in taxonomy has takes its definition from there."""
    attributes = []
    for name in dict.fromkeys(category_names):
        built_in = load_built_in("gdpr24").find(name) or load_built_in("vispr68").find(name)
        attributes.append(built_in.model_copy(update={"id": name}) if built_in else Attribute(id=name))
    return Taxonomy(attribute=tuple(attributes))


def serialize_taxonomy(taxonomy: Taxonomy) -> str:
    """Returns the text of `taxonomy.toml`."""
    heading = "# The attributes of this workspace. To rename an id, put the old one in its aliases.\n\n"
    return heading + tomlkit.dumps(taxonomy.model_dump(mode="json", by_alias=True, exclude_defaults=True))
