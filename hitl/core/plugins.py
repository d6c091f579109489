"""Loads components by reference: a built-in name, an entry point's name, or FILE.py:NAME.

Only references cross process boundaries, so that the worker and Ray's nodes each load the component themselves.
"""

import pkgutil
import runpy
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, cast, get_protocol_members

from hitl.core.errors import HitlError
from hitl.core.names import normalize_name


@dataclass(frozen=True)
class PluginRegistry[T]:
    """The implementations of one protocol.

    Attributes:
        group: The entry point group, such as "hitl.query_strategies".
        protocol: A runtime-checkable protocol that each component must satisfy.
        built_ins: "module:name" by name. A module is imported only when its component is loaded.
    """

    group: str
    protocol: Any
    built_ins: Mapping[str, str]

    def load(self, reference: str, *arguments: Any) -> T:
        """Returns the component. A class is instantiated with `arguments`; any other object is used as it is."""
        target = self._resolve(reference)
        try:
            component = target(*arguments) if isinstance(target, type) else target
        except TypeError as error:
            raise HitlError(f"The component {reference} cannot be instantiated: {error}.") from error
        if not isinstance(component, self.protocol):
            members = ", ".join(sorted(get_protocol_members(self.protocol)))
            raise HitlError(f"{reference} is not a {self.protocol.__name__}, which needs: {members}.")
        return cast(T, component)

    def _resolve(self, reference: str) -> Any:
        if is_file_reference(reference):
            return _load_from_file(reference)
        if normalize_name(reference) in self.built_ins:
            return pkgutil.resolve_name(self.built_ins[normalize_name(reference)])
        installed = entry_points(group=self.group)
        if reference in installed.names:
            return installed[reference].load()
        names = ", ".join([*self.built_ins, *sorted(installed.names)])
        raise HitlError(f"Unknown {self.protocol.__name__} '{reference}'. Choose from {names}, or give FILE.py:NAME.")


def is_file_reference(reference: str) -> bool:
    return reference.rpartition(":")[0].endswith(".py")


def make_absolute_reference(reference: str, base_directory: Path) -> str:
    """Resolves a file reference's relative path against `base_directory`. Other references are unchanged."""
    if not is_file_reference(reference):
        return reference
    file_name, _, name = reference.rpartition(":")
    return f"{base_directory / Path(file_name).expanduser()}:{name}"


@cache
def _load_from_file(reference: str) -> Any:
    file_name, _, name = reference.rpartition(":")
    if not Path(file_name).is_file():
        raise HitlError(f"The component {reference} cannot be loaded: there is no file {file_name}.")
    try:
        namespace = runpy.run_path(file_name)
    except Exception as error:  # the user's code can fail in any way
        raise HitlError(f"The component {reference} cannot be loaded: {error!r}.") from error
    if name not in namespace:
        raise HitlError(f"The component {reference} cannot be loaded: {file_name} does not define '{name}'.")
    return namespace[name]
