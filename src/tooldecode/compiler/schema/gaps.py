"""A place where a tag and a schema part ways."""

from dataclasses import dataclass
from typing import Literal

Effect = Literal["leaks", "blocks", "slow", "misread"]
# high: ordinary, correct calls suffer. medium: it takes a slip of the model, or an unusual value.
# low: it costs time or a spelling, or takes a value that is seldom meant.
Harm = Literal["high", "medium", "low"]


@dataclass(frozen=True)
class Gap:
    """Recorded by the code that gives up on a keyword, at the moment it does."""

    path: str  # of the subschema that holds the keyword
    keyword: str
    effect: Effect
    detail: str
    harm: Harm = "medium"
