"""What release 0.1's notebook 04 measured without a Lab."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd

from tooldecode._released.latency import time_served, with_token_times
from tooldecode.base.machine import hardware
from tooldecode.engines.vllm import vllm_engine
from tooldecode.runs.profiles import Profile
from tooldecode.runs.provenance import LIVE, footer, target_facts
from tooldecode.runs.runner import profile_cases
from tooldecode.runs.served import live_folder, recorded, with_vllm

TIMINGS = "timings.json"
REQUESTS, MAX_TOKENS = 6, 32


def measure_latency(profile: Profile, out: Path) -> None:
    profile = with_vllm(profile, speculation=None)
    cases = [case for case in profile_cases(profile) if case.answer != []][:REQUESTS]
    with vllm_engine(profile.target(), profile.vllm, profile.endpoint) as engine:
        stored = profile.target().model_dump(include={"model", "format", "stand_in"}) | {
            "vllm": engine.version,
            "hardware": hardware(all_gpus=True),
            "date": f"{datetime.now(UTC):%Y-%m-%d}",
            "rows": time_served(engine, cases, MAX_TOKENS),
        }
    out.mkdir(parents=True, exist_ok=True)
    (out / TIMINGS).write_text(json.dumps(stored, indent=0) + "\n")


def served_latency(profile: Profile) -> tuple[pd.DataFrame, str]:
    if profile.engine != "vllm":
        return read_latency(recorded("latency"))
    measure_latency(profile, live_folder(profile, "latency"))
    return read_latency(live_folder(profile, "latency"), live=True)


def read_latency(folder: Path, live: bool = False) -> tuple[pd.DataFrame, str]:
    stored = json.loads((folder / TIMINGS).read_text())
    server = f"vLLM {stored['vllm']}", stored["hardware"], stored["date"]
    how = LIVE if live else "Recorded by scripts/record_vllm.py latency"
    return with_token_times(stored["rows"]), footer(how, target_facts(stored), *server)


def largest_batches(steps: pd.DataFrame, speeds: Sequence[int], share: float) -> pd.DataFrame:
    cost = steps.assign(token_us=steps["fill_us"] + steps["accept_us"])
    means = cost.groupby(["format", "schema", "grammar"], sort=False)["token_us"].mean()
    table = means.reset_index().merge(pd.DataFrame({"speed": speeds}), how="cross")
    return table.assign(batch=(share * 1e6 / table["speed"] // table["token_us"]).astype(int))
