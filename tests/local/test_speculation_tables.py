import pandas as pd
import pytest

from tooldecode.studies.speculation import tables

COLUMNS = ["arm", "proposed", "verified", "accepted", "written", "marker_surplus", "phases", "ms"]
PASSES = pd.DataFrame(
    [
        *[("none", 0, 0, 0, 1, 0, "markers", 10)] * 6,
        ("ngram", 4, 2, 2, 3, 2, "markers,markers,markers", 15),
        ("ngram", 0, 0, 0, 1, 1, "markers", 10),
        ("ngram", 4, 3, 1, 2, 0, "keys,values", 15),
    ],
    columns=COLUMNS,
).assign(case="a", condition="custom", length=4, identical=True, drafter=lambda t: t["arm"])


def counts(table):
    return list(zip(table["k"], table["n"], strict=True))


def test_the_three_ways_of_counting_have_their_own_denominators():
    assert counts(tables.acceptance(PASSES)) == [(3, 8), (3, 5), (6, 3)]


def test_positions_count_only_passes_that_had_a_draft():
    assert counts(tables.by_position(PASSES)) == [(2, 2), (1, 2), (0, 2), (0, 2)]


def test_a_passs_own_token_is_not_credited_to_the_draft():
    table = tables.by_phase(PASSES).query("arm == 'ngram'")
    assert dict(zip(table["phase"], counts(table), strict=True)) == {
        "markers": (2, 4),
        "keys": (1, 1),
        "values": (0, 1),
    }


def test_speed_is_tokens_over_all_the_time_spent():
    assert list(tables.speedups(PASSES)["speedup"]) == pytest.approx([1, 60 / 40])


def test_whole_markers_strike_out_tokens_and_emptied_passes():
    assert tables.with_whole_markers(PASSES.query("arm == 'ngram'")) == 3 / 2
