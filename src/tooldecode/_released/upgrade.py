"""What release 0.1's notebook 07 calls, and today's does not."""

from collections.abc import Mapping
from datetime import UTC, datetime

import pandas as pd
from matplotlib.container import BarContainer

from tooldecode.base.errors import InputError
from tooldecode.display.parts import Panels, panel_for_each
from tooldecode.display.plots import plot_bars
from tooldecode.runs.profiles import Profile
from tooldecode.runs.store import Run
from tooldecode.scoring.gate import Comparison
from tooldecode.scoring.scores import counts, score
from tooldecode.scoring.stats import trigger_f1
from tooldecode.studies.upgrade.servers import ask_servers, cpu_servers
from tooldecode.studies.upgrade.tables import Runs


def upgrade_runs(
    old: str | None, new: str | None, profile: Profile, model: str | None = None
) -> dict[str, Run]:
    if old is None and new is None:
        return cpu_servers()
    if old is None or new is None:
        raise InputError("Name both servers, the old and the new, or neither.")
    afresh = f"{datetime.now(UTC):%Y%m%d-%H%M%S}"
    size, limit = profile.workload.size, profile.sampling.max_tokens
    return ask_servers(old, new, profile, size, model=model, max_tokens=limit, label=afresh)


def plot_server_rates(data: pd.DataFrame, axes: Panels) -> list[BarContainer]:
    options = {"value": "rate", "name": "{server}", "note": "{k}/{n}", "percent": True}
    draw = panel_for_each("measure", plot_bars, xlabel="Share of replies", **options)
    return draw(data, axes)  # type: ignore[return-value]


def cut_off(run: Run) -> int:
    """How many attempted calls ran into the token limit."""
    return counts(score(run))["failures"].get("truncated", 0)


def gate_table(runs: Runs, gates: Mapping[tuple[str, str], Comparison]) -> pd.DataFrame:
    tried = {name: score(run).set_index("case_id")["attempted"] for name, run in runs.items()}
    return pd.DataFrame(
        {
            "from": old,
            "to": new,
            "verdict": gate.verdict,
            "trigger F1": gate.trigger_f1,
            "F1 of attempts": trigger_f1(*tried[old].align(tried[new], join="inner"))["f1"],
            "why": "\n".join(reason.removeprefix("as-served: ") for reason in gate.reasons),
        }
        for (old, new), gate in gates.items()
    )
