"""Constrained decoding of LLM tool calls: wire formats, structural tags and their audit."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tooldecode.types import Call

if TYPE_CHECKING:
    from tooldecode.formats import wire_format
    from tooldecode.grammar.audit import audit
    from tooldecode.grammar.tag import structural_tag

__all__ = ["Call", "audit", "structural_tag", "wire_format"]

# Imported on first use: xgrammar loads torch, which takes seconds.
_HOMES = {"audit": "grammar.audit", "structural_tag": "grammar.tag", "wire_format": "formats"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
