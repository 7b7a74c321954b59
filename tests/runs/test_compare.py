import json
from dataclasses import replace

import numpy as np
import pytest
from runs.made import ANSWER, k2vv_rows, run_of, write_lines
from scipy.stats import binomtest

from tooldecode.base.errors import InputError
from tooldecode.cli import main
from tooldecode.scoring.gate import compare
from tooldecode.scoring.stats import PairedRates, paired_p, wilson


@pytest.mark.parametrize(("k", "n"), [(0, 5), (3, 10), (36, 36), (1007, 1325)])
def test_intervals_and_tests_agree_with_scipy(k, n):
    assert wilson(k, n) == pytest.approx(tuple(binomtest(k, n).proportion_ci(method="wilson")))
    assert paired_p(k, n - k) == pytest.approx(binomtest(k, n).pvalue)


def test_the_paired_interval_covers_the_truth_when_denominators_differ():
    chances = np.array([[0.04, 0.02, 0.01], [0.06, 0.55, 0.04], [0.05, 0.03, 0.2]])
    truth = PairedRates((chances * 1000).round().astype(int)).change
    tables = np.random.default_rng(0).multinomial(200, chances.ravel(), 1000).reshape(-1, 3, 3)
    covered = [low <= truth <= high for low, high in (PairedRates(t).interval() for t in tables)]
    assert 0.93 <= np.mean(covered) <= 0.98


@pytest.mark.parametrize(
    ("old", "new", "verdict", "reason"),
    [
        ("v" * 300, "v" * 300, "pass", "rules out"),
        ("i" * 30 + "v" * 70, "v" * 100, "pass", "rules out"),
        ("v" * 36, "v" * 36, "inconclusive", "would settle it"),
        ("v" * 200, "i" * 5 + "v" * 195, "inconclusive", "would settle it"),
        ("n" * 300, "n" * 300, "inconclusive", "attempted no call"),
        ("v" * 200, "i" * 6 + "v" * 194, "regression", "schema accuracy fell"),
        ("v" * 100, "u" * 9 + "v" * 91, "regression", "schema accuracy fell"),
        ("n" * 20 + "v" * 80, "u" * 20 + "v" * 80, "regression", "schema accuracy fell"),
        ("v" * 100, "e" * 10 + "v" * 90, "regression", "errors rose"),
        ("v" * 100, "n" * 40 + "v" * 60, "regression", "trigger F1 is 0.750"),
    ],
    ids=lambda value: value[-20:],
)
def test_the_verdict(old, new, verdict, reason):
    result = compare(run_of(old), run_of(new))
    assert result.verdict == verdict
    assert reason in result.reasons[0]


def test_valid_but_newly_wrong_is_a_regression():
    result = compare(run_of("v" * 50, answer=ANSWER), run_of("w" * 10 + "v" * 40, answer=ANSWER))
    assert (result.verdict, len(result.reasons)) == ("regression", 1)
    assert "correctness fell" in result.reasons[0]
    assert result.changed["request"].tolist() == list("0123456789")


def test_the_number_of_requests_that_it_asks_for_settles_it():
    needed = compare(run_of("v" * 36), run_of("v" * 36)).requests_needed
    assert compare(run_of("v" * needed), run_of("v" * needed)).verdict == "pass"
    fewer = run_of("v" * int(0.9 * needed))
    assert compare(fewer, fewer).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("probe", "verdict"),
    [
        ({"level": "none"}, "regression"),
        ({"level": "unknown", "at_most": "function"}, "regression"),
        ({"level": "unknown", "at_most": "parameter"}, "inconclusive"),
        ({"level": "parameter"}, "inconclusive"),
    ],
)
def test_a_lower_enforcement_level_fails_before_any_call_does(probe, verdict):
    old = run_of("vvv", engine={"probe": {"level": "parameter"}})
    assert compare(old, run_of("vvv", engine={"probe": probe})).verdict == verdict


def test_a_verdict_says_what_it_left_out():
    result = compare(run_of("v" * 400), run_of("v" * 300))
    assert (result.verdict, result.paired, result.unpaired) == ("pass", 300, 100)
    assert result.reasons[-1].endswith(": 100")


def test_requests_pair_by_what_they_ask():
    old, new = run_of("vin"), run_of("niv")
    asked = [case.request for case in reversed(old.cases.values())]
    cases = {name: replace(new.cases[name], request=asked[int(name)]) for name in new.cases}
    result = compare(old, replace(new, cases=cases))
    assert (result.paired, len(result.changed)) == (3, 0)
    other = {name: replace(case, request={"messages": []}) for name, case in cases.items()}
    with pytest.raises(InputError, match="no request in common"):
        compare(old, replace(new, cases=other))


@pytest.mark.parametrize(
    ("new", "flags", "code", "f1"),
    [
        ("v" * 40, [], 3, 1),
        ("v" * 40, ["--margin", "10"], 0, 1),
        ("n" * 16 + "v" * 24, [], 1, 0.75),
        ("n" * 16 + "v" * 24, ["--f1-mark", "0.73"], 3, 0.75),
    ],
)
def test_the_command_exits_with_its_verdict(tmp_path, capsys, new, flags, code, f1):
    paths = [
        write_lines(tmp_path / name, k2vv_rows(run)) for name, run in (("a", "v" * 40), ("b", new))
    ]
    assert main(["compare", *paths, *flags, "--json"]) == code
    result = json.loads(capsys.readouterr().out)
    assert result["trigger_f1"] == f1
    assert main(["compare", *paths, *flags]) == code
    assert capsys.readouterr().out.startswith(result["verdict"])
