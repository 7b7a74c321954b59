"""What release 0.1's notebook 05 measured without a Lab."""

import time
from pathlib import Path

import pandas as pd
from IPython.display import HTML

from tooldecode.engines.local.decoding import Output, Pass
from tooldecode.engines.local.model import Model
from tooldecode.runs.profiles import Profile
from tooldecode.runs.runner import Runner, profile_cases
from tooldecode.runs.served import with_vllm
from tooldecode.studies.speculation import served
from tooldecode.studies.speculation.figures import draft_chips


def served_speculation(profile: Profile) -> tuple[pd.DataFrame, str]:
    if profile.engine != "vllm":
        return served.served_table(served.recorded_runs())
    runs = {}
    for method, config in served.speculation_methods(profile).items():
        with Runner(with_vllm(profile, speculation=config)) as runner:
            for condition in served.CONDITIONS:
                runs[method, condition] = runner.live(profile_cases(profile), [condition])
    return served.served_table(runs)


def measure_speculation(profile: Profile, method: str, out: Path) -> None:
    """Always afresh. An earlier measurement is set aside."""
    if (earlier := out / method).exists():
        earlier.rename(f"{earlier}-until-{time.time_ns()}")
    served.record_speculation(profile, method, out)


def pass_chips(model: Model, output: Output, step: Pass) -> HTML:
    before, after = output.tokens[: step.position], output.tokens[step.position :]
    draft = step.draft
    return draft_chips(model, before, list(draft.tokens), draft.sent, after[: step.accepted + 1])
