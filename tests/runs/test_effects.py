import re
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from runs.made import ANSWER, run_of

from tooldecode.runs.store import load_run
from tooldecode.scoring.scores import score
from tooldecode.studies.accuracy.figures import twin_chips
from tooldecode.studies.accuracy.tables import paired_effects, repaired_call, trigger_similarity

SAMPLE = Path(__file__).parent.parent / "data" / "runs" / "v1"


def scores_of(free, custom):
    return pd.concat([score(run_of(free, "free", ANSWER)), score(run_of(custom, "custom", ANSWER))])


def test_a_condition_is_tested_on_the_requests_that_changed():
    (row,) = paired_effects(scores_of("iiiiiivvvv", "wwwwwvvvvv"), "free").to_dict("records")
    assert row["schema accuracy"].startswith("+60.0 points")
    assert row["p (accuracy)"] == pytest.approx(2 / 2**6)
    assert row["correctness"].startswith("+10.0 points")


def test_making_a_call_parse_is_not_a_change_in_when_the_model_calls():
    (row,) = trigger_similarity(scores_of("uvnne", "vvvnv"), "free").to_dict("records")
    assert (row["requests"], row["added"], row["dropped"], row["F1"]) == (4, 1, 0, 0.8)


@pytest.mark.parametrize("lacking", [{}, {"trace": None}, {"trace": None, "text": None}])
def test_twins_are_marked_where_they_part_whatever_the_engine_shows(lacking):
    case, broken, valid = repaired_call(load_run(SAMPLE))
    html = twin_chips(replace(broken, **lacking), replace(valid, **lacking)).data
    assert case.id == "table"  # the model quoted a boolean
    assert re.findall(r'title="[^"]*part[^"]*">([^<]*)', html) in (
        ["·&quot;", "·true"],
        ["·", "·true"],
    )
    assert "<｜" not in html
