"""What a notebook holds on to, and what runs the notebooks without a browser."""

from tooldecode.notebook.lab import Lab

__all__ = ["Lab"]
