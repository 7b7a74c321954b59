"""Choose each drafter's settings by replaying it over known replies, which needs no model."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd

from tooldecode.base.types import Case
from tooldecode.engines.local import LocalEngine
from tooldecode.engines.local.decoding import replay
from tooldecode.lab import Lab
from tooldecode.studies.speculation.passes import Arm

DRAFT_LENGTHS = (2, 3, 4, 5, 6, 8, 12, 16, 24)
_WIDTHS = (*range(1, 10), 13, 17, 33)


def candidates(lengths: Sequence[int] = DRAFT_LENGTHS) -> list[Arm]:
    """Every setting of vLLM's lookup that is tried, and of the combined drafter."""
    matches = product((1, 2, 3), (3, 8), (True, False))
    lookups = [Arm("ngram", "custom", "filtered", n, match) for match in matches for n in lengths]
    return [Arm(), *lookups, *(Arm("combined", settings=(c,)) for c in (0.01, 0.05, 0.1, 0.2, 0.3))]


def sweep(
    engine: LocalEngine, case: Case, arms: Sequence[Arm], reply: list[int] | None = None
) -> pd.DataFrame:
    """How many passes of each width each of `arms` needs for `reply`, by default the model's."""
    blank, _ = engine.begin(case, "custom")
    if reply is None:
        output, drafter = engine.begin(case, "custom")[0], Arm("combined").speculator(engine)
        reply = engine.finish(output, engine.prefill_shared(output).fork(), drafter).tokens
    widths = Counter(
        (number, one.draft.sent + 1)
        for number, arm in enumerate(arms)
        for one in replay(replace(blank, steps=[], passes=[]), reply, arm.speculator(engine)).passes
    )
    rows = [(*key, count) for key, count in widths.items()]
    return pd.DataFrame(rows, columns=["candidate", "width", "passes"])


def pass_costs(engine: LocalEngine, case: Case) -> pd.DataFrame:
    """The milliseconds of one pass after `case`'s prompt, by its width: the least of three."""
    cache = engine.prefill_shared(engine.begin(case, "free")[0])
    times = [[engine.model.time_pass(cache, width) for width in _WIDTHS] for _ in range(3)]
    return pd.DataFrame({"width": _WIDTHS, "ms": 1e3 * np.min(times, axis=0)})


def estimate(widths: pd.DataFrame, costs: pd.DataFrame, arms: Sequence[Arm]) -> pd.DataFrame:
    """Each drafter's speed-up if passes took `costs` and drafting nothing, the fastest first."""
    spent = widths["passes"] * np.interp(widths["width"], costs["width"], costs["ms"])
    ms = spent.groupby(widths["candidate"]).sum()
    rows = [
        {"arm": arm, "drafter": arm.drafter, "length": arm.length, "settings": arm.described}
        | {"speedup": ms[arms.index(Arm())] / ms[number]}
        for number, arm in enumerate(arms)
        if arm != Arm()
    ]
    return pd.DataFrame(rows).sort_values("speedup", ascending=False, kind="stable")


def best_arms(estimates: pd.DataFrame) -> dict[str, Arm]:
    return {arm.drafter: arm for arm in estimates.groupby("drafter")["arm"].first()}


def compared(best: Mapping[str, Arm]) -> tuple[list[Arm], list[Arm]]:
    """The arms to time, and those that only explain them and so are replayed."""
    lookups = [replace(best["ngram"], use=use) for use in ("blind", "masked")]
    return [Arm(), best["ngram"], best["combined"]], [*lookups, Arm("grammar")]


def tune(engine: LocalEngine, cases: Sequence[Case]) -> dict[str, Arm]:
    arms, costs = candidates(), pass_costs(engine, cases[0])
    return best_arms(estimate(pd.concat(sweep(engine, case, arms) for case in cases), costs, arms))


def estimated(
    lab: Lab, engine: LocalEngine, cases: Sequence[Case], lengths: Sequence[int] = DRAFT_LENGTHS
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """`estimate` on the model's replies to `cases`, and `pass_costs`, both kept in the store."""
    arms, on = candidates(lengths), (engine.target, engine.settings)
    costs = lab.measure("pass-costs", lambda c, *_: pass_costs(engine, c), *on, over=cases[:1])
    widths = lab.measure("widths", lambda c, *_: sweep(engine, c, arms), arms, *on, over=cases)
    return estimate(widths, costs, arms), costs
