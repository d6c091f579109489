"""Detects personal data in images, with human-in-the-loop active learning."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hitl.core.errors import HitlError
    from hitl.services.aggregation import consensus
    from hitl.workspace import Workspace

__version__ = "0.2.0"
__all__ = ["HitlError", "Workspace", "consensus"]

_MODULE_BY_NAME = {
    "HitlError": "hitl.core.errors",
    "Workspace": "hitl.workspace",
    "consensus": "hitl.services.aggregation",
}


def __getattr__(name: str) -> object:
    """Imports a public name on first use, so that `hitl --help` starts quickly."""
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'hitl' has no attribute '{name}'")
    return getattr(import_module(_MODULE_BY_NAME[name]), name)
