"""Speculation on vLLM with the grammar off and on, counted by vLLM itself."""

import json
import shutil
from pathlib import Path

from tooldecode.base.types import Json
from tooldecode.engines.vllm import vllm_engine
from tooldecode.runs.profiles import Profile
from tooldecode.runs.runner import Runner, profile_cases
from tooldecode.runs.served import with_vllm

COUNTERS = "counters.json"
CONDITIONS = ("free", "parameter")
NGRAM = {
    "method": "ngram",
    "num_speculative_tokens": 4,
    "prompt_lookup_max": 4,
    "prompt_lookup_min": 2,
}
_SPECULATION = "vllm:spec_decode_num_"


def speculation_methods(profile: Profile) -> dict[str, Json]:
    """N-gram lookup, and whichever method the profile names."""
    configs = [NGRAM, *filter(None, [profile.vllm.speculation])]
    return {str(config.get("method", "draft_model")): config for config in configs}


def measure_speculation(profile: Profile, method: str, out: Path) -> None:
    """Store a run for each condition under `out / method`, with the counters that it moved."""
    profile = with_vllm(profile, speculation=speculation_methods(profile)[method])
    cases = profile_cases(profile)
    with vllm_engine(profile.target(), profile.vllm, profile.endpoint) as engine:
        engine.check(CONDITIONS)  # now, so that the probe's requests are not counted
        for condition in CONDITIONS:
            folder = out / method / condition
            shutil.rmtree(folder, ignore_errors=True)  # counters cannot be resumed
            before = engine.counters()
            runner = Runner(profile, engine=engine)
            runner.run(cases, folder, [condition], profile.workload.source, keep_trace=False)
            moved = {
                name.removeprefix(_SPECULATION): int(total - before.get(name, 0))
                for name, total in engine.counters().items()
                if name.startswith(_SPECULATION)
            }
            (folder / COUNTERS).write_text(json.dumps(moved, indent=2) + "\n")
