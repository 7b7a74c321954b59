"""The gate after an upgrade: pair two runs by request, and pass or fail the newer one."""

import hashlib
import json
import math
from collections import defaultdict, deque
from dataclasses import dataclass
from typing import Literal

import pandas as pd

from tooldecode.base.errors import InputError, unknown
from tooldecode.base.tools import name_of, parameters_of
from tooldecode.base.types import ENFORCEMENT, Case, Json
from tooldecode.runs.store import Run
from tooldecode.scoring.scores import percent, score
from tooldecode.scoring.stats import ALPHA, PairedRates, trigger_f1

MARGIN = 0.01
F1_MARK = 0.80
_MOST_REQUESTS = 1_000_000


@dataclass(frozen=True)
class Comparison:
    verdict: Literal["pass", "regression", "inconclusive"]
    reasons: list[str]
    trigger_f1: float | None  # the lowest over the conditions; None if neither run called a tool
    requests_needed: int | None  # to settle an inconclusive verdict, if the rates hold
    paired: int
    unpaired: int  # requests that only one run answered
    measures: pd.DataFrame  # a row for each condition and measure
    changed: pd.DataFrame  # a row for each request whose outcome changed, the worse ones first


def compare(
    old: Run,
    new: Run,
    margin: float = MARGIN,
    f1_mark: float = F1_MARK,
    conditions: tuple[str, str] | None = None,
) -> Comparison:
    """`conditions` names one of each run's. By default, those that the runs share are compared."""
    partners = _pair_cases(old, new)
    old_scores, new_scores = score(old), score(new)
    new_scores["request"] = new_scores["case_id"]
    old_scores["request"] = old_scores["case_id"].map(partners).astype(new_scores["request"].dtype)
    measures: list[Json] = []
    changed, f1s, paired = [], {}, []
    for before, after in _pair_conditions(old, new, conditions):
        name = before if before == after else f"{before} -> {after}"
        pairs = old_scores[old_scores["condition"] == before].merge(
            new_scores[new_scores["condition"] == after], on="request", suffixes=("_old", "_new")
        )
        paired.append(len(pairs))
        measures += [{"condition": name} | row for row in _measures(pairs, margin)]
        changed += [{"condition": name} | row for row in _changes(pairs)]
        f1 = trigger_f1(pairs["finish_tool_calls_old"], pairs["finish_tool_calls_new"])["f1"]
        if not math.isnan(f1):
            f1s[name] = f1
    if not any(paired):
        raise InputError(f"{old.path} and {new.path} have answered no request in common.")

    failed = [_describe(row) for row in measures if row["finding"] == "worse"]
    failed += _lower_enforcement(old, new)
    failed += [
        f"{name}: trigger F1 is {f1:.3f}, under the mark of {f1_mark:.2f}"
        for name, f1 in f1s.items()
        if f1 < f1_mark
    ]
    doubts = [] if failed else [row for row in measures if row["finding"] == "open"]
    cleared = [row for row in measures if row["finding"] == "cleared"]
    needs = [row["requests_needed"] for row in doubts]
    unpaired = len(old.cases) + len(new.cases) - len(partners) - max(paired)
    reasons = failed or [_describe(row, margin) for row in doubts or cleared]
    notes = (
        [f"requests left out because only one run answered them: {unpaired}"] if unpaired else []
    )
    return Comparison(
        verdict="regression" if failed else "inconclusive" if doubts else "pass",
        reasons=reasons + notes,
        trigger_f1=min(f1s.values(), default=None),
        requests_needed=max(needs) if needs and all(needs) else None,
        paired=max(paired),
        unpaired=unpaired,
        measures=pd.DataFrame(measures),
        changed=pd.DataFrame(
            sorted(changed, key=lambda row: not row["worse"]),
            columns=["condition", "request", "old", "new", "worse", "detail"],
        ).astype({"worse": bool}),  # even when empty, it must work as a mask
    )


def _pair_cases(old: Run, new: Run) -> dict[str, str]:
    """Old ids to new ones. Requests pair by what they ask, so a reordered file still lines up."""
    asked_old, asked_new = (
        {case.id: _fingerprint(case) for case in run.cases.values()} for run in (old, new)
    )
    partners = {name: name for name, asked in asked_old.items() if asked_new.get(name) == asked}
    waiting: defaultdict[bytes, deque[str]] = defaultdict(deque)
    for name, asked in asked_new.items():
        if name not in partners:
            waiting[asked].append(name)
    for name, asked in asked_old.items():
        if name not in partners and waiting[asked]:
            partners[name] = waiting[asked].popleft()
    return partners


def _fingerprint(case: Case) -> bytes:
    """The conversation and its tools, without what a host or verifier changes in sending them."""
    turns = [(turn["role"], turn.get("content") or "") for turn in case.request["messages"]]
    tools = [(name_of(tool), parameters_of(tool)) for tool in case.tools]
    return hashlib.sha256(json.dumps([turns, tools], sort_keys=True).encode()).digest()


def _pair_conditions(old: Run, new: Run, chosen: tuple[str, str] | None) -> list[tuple[str, str]]:
    if chosen:
        for run, name in zip((old, new), chosen, strict=True):
            if name not in run.conditions:
                raise unknown(f"condition in {run.path}:", name, run.conditions)
        return [chosen]
    if shared := [(name, name) for name in old.conditions if name in new.conditions]:
        return shared
    if len(old.conditions) == len(new.conditions) == 1:
        return [(old.conditions[0], new.conditions[0])]
    raise InputError(
        f"The runs share no condition: {', '.join(old.conditions)} against "
        f"{', '.join(new.conditions)}. Name one of each with --conditions OLD,NEW."
    )


def paired_accuracy(pairs: pd.DataFrame) -> PairedRates:
    """From rows of `score` merged with the suffixes `_old` and `_new`."""
    return PairedRates.of(
        *(
            [
                valid if attempted else None
                for valid, attempted in zip(
                    pairs[f"valid_{side}"], pairs[f"attempted_{side}"], strict=True
                )
            ]
            for side in ("old", "new")
        )
    )


def _measures(pairs: pd.DataFrame, margin: float) -> list[Json]:
    answered = pairs[~pairs["error_old"] & ~pairs["error_new"]]
    keyed = answered.dropna(subset=["correct_old", "correct_new"])
    found = {"schema accuracy": paired_accuracy(answered)}
    if len(keyed):
        found["correctness"] = PairedRates.of(keyed["correct_old"], keyed["correct_new"])
    found["errors"] = PairedRates.of(pairs["error_old"], pairs["error_new"])
    rows = []
    for measure, rates in found.items():
        low, high = rates.interval()
        p = rates.p_value()
        if p < ALPHA and (rates.change > 0 if measure == "errors" else rates.change < 0):
            finding = "worse"
        elif measure == "errors":
            finding = "no significant rise"
        else:
            finding = "cleared" if rates.measured and low >= -margin else "open"
        (old_k, old_n), (new_k, new_n) = rates.old, rates.new
        needed = _requests_to_settle(rates, len(pairs), margin) if finding == "open" else None
        rows.append(
            {"measure": measure, "old_k": old_k, "old_n": old_n, "new_k": new_k, "new_n": new_n}
            | {"change": rates.change, "low": low, "high": high, "p": p}
            | {"finding": finding, "requests_needed": needed}
        )
    return rows


def _requests_to_settle(rates: PairedRates, requests: int, margin: float) -> int | None:
    """The size at which the same rates would rule out the margin, or show a significant fall."""
    size = requests
    while rates.measured and size < _MOST_REQUESTS:
        size = math.ceil(size * 1.02)
        low, _ = rates.interval(size / requests)
        if low >= -margin:
            return size
        if rates.change < 0 and rates.interval(size / requests)[1] < 0:
            grown = PairedRates((rates.table * size / requests).round().astype(int))
            if grown.p_value() < ALPHA:
                return size
    return None


def _describe(row: Json, margin: float = MARGIN) -> str:
    subject = f"{row['condition']}: {row['measure']}"
    if not (row["old_n"] and row["new_n"]):
        return f"{subject} cannot be compared, because a run attempted no call"
    old, new = (
        f"{percent(row[f'{side}_k'] / row[f'{side}_n'])}% ({row[f'{side}_k']}/{row[f'{side}_n']})"
        for side in ("old", "new")
    )
    if row["finding"] == "worse":
        p = "p < 0.0001" if row["p"] < 1e-4 else f"p = {row['p']:.2g}"
        return f"{subject} {'rose' if row['change'] > 0 else 'fell'} from {old} to {new}, {p}"
    went = f"{subject} went from {old} to {new}"
    if row["finding"] == "cleared":
        return f"{went}, which rules out a fall beyond the {100 * margin:g}-point margin"
    needed = row["requests_needed"]
    remedy = f"about {needed} requests in all" if needed else f"over {_MOST_REQUESTS} requests"
    doubt = f"a fall of {-100 * row['low']:.1f} points is still possible"
    return f"{went}; {doubt}, and {remedy} would settle it"


def _lower_enforcement(old: Run, new: Run) -> list[str]:
    before, after = (run.manifest.get("engine", {}).get("probe") or {} for run in (old, new))
    # A probe that could not name the level may still have proved a ceiling for it.
    was, now = before.get("level"), after.get("level")
    ceiling = now if now in ENFORCEMENT else after.get("at_most")
    if was in ENFORCEMENT and ceiling in ENFORCEMENT[: ENFORCEMENT.index(was)]:
        reached = ceiling if now == ceiling else f"at most {ceiling}"
        return [f"the enforcement level fell from {was} to {reached}"]
    return []


def _changes(pairs: pd.DataFrame) -> list[Json]:
    rows = []
    for pair in pairs.to_dict("records"):
        (old_rank, old), (new_rank, new) = (_outcome(pair, side) for side in ("old", "new"))
        if old != new:
            detail = pair["detail_new"] or pair["detail_old"]
            rows.append(
                {
                    "request": pair["request"],
                    "old": old,
                    "new": new,
                    "worse": new_rank < old_rank,
                    "detail": detail,
                }
            )
    return rows


def _outcome(pair: dict, side: str) -> tuple[int, str]:
    """A rank, higher for better, and a name."""
    if pair[f"error_{side}"]:
        return 0, "error"
    if pair[f"attempted_{side}"] and not pair[f"valid_{side}"]:
        return 1, pair[f"failure_{side}"]
    rank, name = (3, "valid") if pair[f"valid_{side}"] else (2, "no call")
    if pd.isna(correct := pair[f"correct_{side}"]):
        return rank, name
    return (4, f"{name}, correct") if correct else (2, f"{name}, incorrect")
