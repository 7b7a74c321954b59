"""A torch decoding loop that applies XGrammar's mask itself. Start reading at `decoding.py`."""

from tooldecode.engines.local.engine import LocalEngine

__all__ = ["LocalEngine"]
