"""Where in a session the calls go bad."""

import json

import pandas as pd

from tooldecode.base.types import Case
from tooldecode.runs.sessions import session_of, turn_number
from tooldecode.runs.store import Run


def with_turns(run: Run, scores: pd.DataFrame) -> pd.DataFrame:
    """The rows of `score`, with each reply's `session` (if it is of one) and `turn`."""
    return scores.assign(
        session=scores["case_id"].map(session_of),
        turn=[turn_number(run.cases[name].request) for name in scores["case_id"]],
    )


def first_faults(turns: pd.DataFrame) -> pd.DataFrame:
    """From `with_turns`: the first broken turn of each session that has one."""
    broken = turns[turns["session"].notna() & turns["blame"].notna()]
    first = broken.sort_values("turn", kind="stable").drop_duplicates(["condition", "session"])
    columns = ["condition", "session", "turn", "failure", "blame", "detail"]
    return first.sort_index()[columns].fillna({"failure": "error"})


def context_characters(case: Case) -> int:
    """A prompt's size, for logs that do not count tokens."""
    return len(json.dumps([case.request["messages"], case.tools], ensure_ascii=False))
