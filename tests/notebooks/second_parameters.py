"""For each notebook, lines to run after its parameters cell, and words that it must then show."""

SECOND: dict[str, tuple[str, list[str]]] = {}

# 01, 02 and 06

# 03, 04 and 05

# 07
