"""What a grammar changed within one run: each condition against a baseline, request by request."""

import pandas as pd

from tooldecode.base.types import Case, Completion
from tooldecode.runs.store import Run
from tooldecode.scoring.gate import paired_accuracy
from tooldecode.scoring.scores import change_text, score
from tooldecode.scoring.stats import PairedRates, trigger_f1


def paired_effects(scores: pd.DataFrame, baseline: str) -> pd.DataFrame:
    """The change in schema accuracy and in correctness, each with its paired test."""
    rows = []
    for condition, pairs in _against(scores, baseline).items():
        keyed = pairs.dropna(subset=["correct_old", "correct_new"])
        correctness = PairedRates.of(keyed["correct_old"], keyed["correct_new"])
        rows.append((condition, *_effect(paired_accuracy(pairs)), *_effect(correctness)))
    return pd.DataFrame(
        rows,
        columns=["condition", "schema accuracy", "p (accuracy)", "correctness", "p (correctness)"],
    )


def trigger_similarity(scores: pd.DataFrame, baseline: str) -> pd.DataFrame:
    """Whether each condition attempts a call on the same requests as the baseline."""
    rows = []
    for condition, pairs in _against(scores, baseline).items():
        old, new = pairs["attempted_old"], pairs["attempted_new"]
        changes = int((new & ~old).sum()), int((old & ~new).sum())
        rows.append(
            (condition, len(pairs), int(new.sum()), *changes, *trigger_f1(old, new).values())
        )
    return pd.DataFrame(
        rows,
        columns=[
            "condition",
            "requests",
            "attempted",
            "added",
            "dropped",
            "precision",
            "recall",
            "F1",
        ],
    )


def repaired_call(run: Run) -> tuple[Case, Completion, Completion] | None:
    """The shortest reply that is broken under the run's first condition and valid under its last.

    Calls that the request needed, and that the token limit did not cut, are preferred.
    """
    first, last = run.conditions[0], run.conditions[-1]
    pairs = _against(score(run), first).get(last)
    if pairs is None or (pairs := pairs[pairs["failure_old"].notna() & pairs["valid_new"]]).empty:
        return None
    pairs = pairs.assign(
        cut=pairs["failure_old"] == "truncated", wrong=~pairs["correct_new"].fillna(False)
    )
    case_id = pairs.sort_values(["cut", "wrong", "completion_tokens_old"])["case_id"].iloc[0]
    replies = {each.condition: each for each in run.completions if each.case_id == case_id}
    return run.cases[case_id], replies[first], replies[last]


def _against(scores: pd.DataFrame, baseline: str) -> dict[str, pd.DataFrame]:
    answered = scores[~scores["error"]]
    old = answered[answered["condition"] == baseline]
    return {
        str(condition): old.merge(new, on="case_id", suffixes=("_old", "_new"))
        for condition, new in answered.groupby("condition", sort=False)
        if condition != baseline
    }


def _effect(rates: PairedRates) -> tuple[str, float]:
    if not rates.measured:
        return "", float("nan")
    return change_text(rates.change, *rates.interval()), rates.p_value()
