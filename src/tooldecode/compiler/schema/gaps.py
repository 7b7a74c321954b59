"""A place where a tag and a schema part ways."""

from dataclasses import dataclass
from typing import Literal

Effect = Literal["leaks", "blocks", "slow"]


@dataclass(frozen=True)
class Gap:
    """Recorded by the code that gives up on a keyword, at the moment it does."""

    path: str  # of the subschema that holds the keyword
    keyword: str
    effect: Effect
    detail: str
