"""From JSON Schema to structural tags, and what those tags do and do not enforce."""
