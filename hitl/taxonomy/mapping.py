"""Maps category names to a taxonomy's attributes, including between gdpr24's merged attributes and their parts."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from hitl.taxonomy.attributes import Attribute, Taxonomy
from hitl.taxonomy.loading import BUILT_IN_NAMES, load_built_in


@dataclass(frozen=True)
class CategoryMatches:
    """The categories that name one attribute itself, each of its vispr68 parts, and its gdpr24 wholes."""

    direct_names: list[str]
    names_by_part: list[list[str]]
    whole_names: list[str]

    @property
    def part_names(self) -> list[str]:
        return [name for names in self.names_by_part for name in names]


@dataclass(frozen=True)
class _Rule:
    """An attribute is present if any category of `present_if_any` is, and absent if all of one `absent_if_all` are."""

    present_if_any: list[str]
    absent_if_all: list[set[str]]


class CategoryMapping:
    """A merged attribute is present if one of its parts is, and absent only if all of them are.

    Attributes:
        ignored_names: Built-in categories that the taxonomy does not use.
        unknown_names: All other categories that it does not use.
    """

    def __init__(self, category_names: Iterable[str], taxonomy: Taxonomy) -> None:
        self._category_names = list(category_names)
        matches_by_id = match_categories(self._category_names, taxonomy)
        self._rules = {attribute_id: _create_rule(matches) for attribute_id, matches in matches_by_id.items()}
        used_names: set[str] = set()
        for rule in self._rules.values():
            used_names.update(rule.present_if_any, *rule.absent_if_all)
        unused_names = [name for name in self._category_names if name not in used_names]
        self.ignored_names = [name for name in unused_names if is_built_in_name(name)]
        self.unknown_names = [name for name in unused_names if not is_built_in_name(name)]

    def map_labels[Box](self, present: Mapping[str, list[Box]], absent: Collection[str]) -> dict[str, list[Box] | None]:
        """Returns boxes by attribute id, or None for an absent attribute. Unknown attributes are omitted."""
        labels: dict[str, list[Box] | None] = {}
        for attribute_id, rule in self._rules.items():
            present_names = [name for name in rule.present_if_any if name in present]
            if present_names:
                labels[attribute_id] = [box for name in present_names for box in present[name]]
            elif any(names.issubset(absent) for names in rule.absent_if_all):
                labels[attribute_id] = None
        return labels


def _create_rule(matches: CategoryMatches) -> _Rule:
    absent_if_all = [set(matches.direct_names), *({name} for name in matches.whole_names)]
    if all(matches.names_by_part):
        absent_if_all.append(set(matches.part_names))
    present_if_any = list(dict.fromkeys(matches.direct_names + matches.part_names))
    return _Rule(present_if_any, [names for names in absent_if_all if names])


def match_categories(category_names: Collection[str], taxonomy: Taxonomy) -> dict[str, CategoryMatches]:
    """Returns the categories that relate to each attribute, by attribute id."""
    direct_names = _group_names_by_id(category_names, taxonomy)
    part_names = _group_names_by_id(category_names, load_built_in("vispr68"))
    whole_names = _group_names_by_id(category_names, load_built_in("gdpr24"))
    return {
        attribute.id: CategoryMatches(
            direct_names=direct_names[attribute.id],
            names_by_part=[part_names[part] for part in attribute.parts],
            whole_names=[name for whole in list_wholes(attribute) for name in whole_names[whole.id]],
        )
        for attribute in taxonomy.attributes
    }


def _group_names_by_id(category_names: Iterable[str], taxonomy: Taxonomy) -> dict[str, list[str]]:
    names_by_id = defaultdict(list)
    for name in category_names:
        if attribute := taxonomy.find(name):
            names_by_id[attribute.id].append(name)
    return names_by_id


def list_part_ids(attribute: Attribute) -> list[str]:
    """Returns the ids of the vispr68 attributes that `attribute` merges, or of the one that it equals, if any."""
    if attribute.parts:
        return list(attribute.parts)
    equivalent = load_built_in("vispr68").find(attribute.id)
    return [equivalent.id] if equivalent else []


def list_wholes(attribute: Attribute) -> list[Attribute]:
    """Returns the gdpr24 attributes that merge `attribute`."""
    return [whole for whole in load_built_in("gdpr24").attributes if attribute.id in whole.parts]


def is_built_in_name(name: str) -> bool:
    return any(load_built_in(taxonomy_name).find(name) for taxonomy_name in BUILT_IN_NAMES)
