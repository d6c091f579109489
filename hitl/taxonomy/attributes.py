"""Attributes and their lookup by name."""

import difflib
import math
from collections import defaultdict
from functools import cached_property
from itertools import batched
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from hitl.core.errors import HitlError
from hitl.core.names import normalize_name

PERSONAL_DATA = "personal_data"  # the raters' GDPR judgment: labeled like an attribute, but in no taxonomy


class Attribute(BaseModel):
    """One output of the model. An alias is the field's key in `taxonomy.toml`.

    Attributes:
        whole_image: Whether raters tick it instead of drawing boxes.
        sensitive: Whether images that may show it go only to cleared raters.
        prompts: Texts that describe it to the model.
        negative_prompts: Texts that describe what only resembles it.
        entity_types: The types of detected entity that are evidence for it.
        detector_class: The class that the region detector locates, to redact it.
        special: Whether it infers a trait under Article 9 of the GDPR, and so is off by default.
        is_text: Whether it is text, so that its entities' boxes are its regions.
        logit_bias: Added to its logit before there are labels.
        parts: The ids of the `vispr68` attributes that it merges.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True)

    id: str = Field(min_length=1)
    name: str = Field(min_length=1, default_factory=lambda fields: fields.get("id", "").replace("_", " ").capitalize())
    group: str = ""
    whole_image: bool = False
    sensitive: bool = False
    description: str = ""
    prompts: tuple[str, ...] = ()
    negative_prompts: tuple[str, ...] = Field(default=(), alias="unlike")
    entity_types: tuple[str, ...] = Field(default=(), alias="clues")
    detector_class: Literal["face", "plate", "signature"] | None = Field(default=None, alias="outline")
    special: bool = False
    is_text: bool = Field(default=False, alias="written")
    logit_bias: float = Field(default=0.0, ge=-10, le=10, alias="leaning")
    aliases: tuple[str, ...] = ()
    parts: tuple[str, ...] = ()

    @property
    def effective_prompts(self) -> tuple[str, ...]:
        """The prompts or, without any, the name and the description."""
        if self.prompts:
            return self.prompts
        name = self.name.lower()
        article = "an" if name.startswith(tuple("aeiou")) else "a"
        return tuple(filter(None, (f"{article} {name}", self.description)))


class Taxonomy(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    attributes: tuple[Attribute, ...] = Field(alias="attribute", min_length=1)

    @model_validator(mode="after")
    def _check_distinct_names(self) -> Self:
        owner_by_name = {PERSONAL_DATA: "the GDPR judgement"}
        for attribute in self.attributes:
            for name in _get_normalized_names(attribute):
                if name in owner_by_name:
                    raise ValueError(f"'{name}' names both {owner_by_name[name]} and '{attribute.id}'")
                owner_by_name[name] = f"'{attribute.id}'"
        return self

    @property
    def ids(self) -> list[str]:
        return [attribute.id for attribute in self.attributes]

    @property
    def sensitive_ids(self) -> list[str]:
        return [attribute.id for attribute in self.attributes if attribute.sensitive]

    @cached_property
    def _attribute_by_name(self) -> dict[str, Attribute]:
        return {name: attribute for attribute in self.attributes for name in _get_normalized_names(attribute)}

    def find(self, name: str) -> Attribute | None:
        """Returns the attribute with this id, alias or display name."""
        return self._attribute_by_name.get(normalize_name(name))

    def __getitem__(self, name: str) -> Attribute:
        if attribute := self.find(name):
            return attribute
        raise HitlError(f"Unknown attribute '{name}'.{self.suggest_name(name)} `hitl status` lists them.")

    def suggest_name(self, name: str) -> str:
        """Returns " Did you mean 'ID'?" for the closest name, or "" if none is close."""
        matches = difflib.get_close_matches(normalize_name(name), self._attribute_by_name, n=1, cutoff=0.7)
        return f" Did you mean '{self._attribute_by_name[matches[0]].id}'?" if matches else ""

    def get_negative_prompts(self, attribute: Attribute) -> tuple[str, ...]:
        """Attributes without negative prompts use each other's prompts, which separates a knife from a fork."""
        if attribute.negative_prompts:
            return attribute.negative_prompts
        peers = [other for other in self.attributes if not other.negative_prompts and other.id != attribute.id]
        return tuple(prompt for peer in peers for prompt in peer.effective_prompts)

    def get_attribute_groups(self, max_size: int) -> list[list[str]]:
        """Splits the ids to fit a form: all together if they fit, or else by `group`, in equal parts."""
        if len(self.attributes) <= max_size:
            return [self.ids]
        ids_by_group: dict[str, list[str]] = defaultdict(list)
        for attribute in self.attributes:
            ids_by_group[attribute.group].append(attribute.id)
        groups: list[list[str]] = []
        for ids in ids_by_group.values():
            part_count = math.ceil(len(ids) / max_size)
            groups += map(list, batched(ids, math.ceil(len(ids) / part_count)))
        return groups


def _get_normalized_names(attribute: Attribute) -> set[str]:
    return {normalize_name(name) for name in (attribute.id, attribute.name, *attribute.aliases)}
