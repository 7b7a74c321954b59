"""What a grammar adds to a request on the local engine, one request at a time."""

from math import nan
from statistics import fmean

import pandas as pd
from tqdm.auto import tqdm

from tooldecode.base.types import Case, Json
from tooldecode.engines.local import LocalEngine
from tooldecode.engines.local.constraint import clock
from tooldecode.engines.local.decoding import Output
from tooldecode.engines.local.model import shared_length
from tooldecode.runs.profiles import Profile
from tooldecode.runs.runner import profile_cases
from tooldecode.studies.overhead.served_latency import CONDITIONS


def local_latency(profile: Profile, requests: int, max_tokens: int, rounds: int) -> pd.DataFrame:
    """A row for each request, round and condition. Round 0 is `cold`: it compiles the grammar.

    The conditions take turns to go first. A prompt is read once and every condition is charged
    that same time, since its noise would otherwise drown what the grammar adds.
    """
    sampling = profile.sampling.model_copy(update={"max_tokens": max_tokens, "temperature": 0.0})
    engine = LocalEngine(profile.target().model_copy(update={"sampling": sampling}), profile.local)
    cases = [case for case in profile_cases(profile) if case.answer != []][:requests]
    # The warm-up has a tool of its own, so that it compiles none of the timed grammars.
    tools = [{"type": "function", "function": {"name": "warm_up"}}]
    warm_up, _ = engine.begin(Case("warm-up", cases[0].request | {"tools": tools}), "custom")
    engine.finish(warm_up, engine.prefill(warm_up))

    rows = []
    for number, case in enumerate(tqdm(cases, desc="Timing requests", leave=False)):
        start = clock(engine.model.device)
        cache = engine.prefill(engine.begin(case, "free")[0])
        prefill_ms = (clock(engine.model.device) - start) * 1e3
        for turn in range(rounds):
            first = (number + turn) % len(CONDITIONS)
            outputs, compile_ms = {}, {}
            for condition in CONDITIONS[first:] + CONDITIONS[:first]:
                output, timings = engine.begin(case, condition)
                outputs[condition] = engine.finish(output, cache.fork())
                compile_ms[condition] = timings["compile_ms"]
            free = outputs["free"].tokens
            shared = min(shared_length(free, output.tokens) for output in outputs.values())
            rows += [
                {"case_id": case.id, "condition": condition, "round": turn, "cold": turn == 0}
                | _times(output, compile_ms[condition], prefill_ms, shared)
                for condition, output in outputs.items()
            ]
    return pd.DataFrame(rows)


def _times(output: Output, compile_ms: float, prefill_ms: float, shared: int) -> Json:
    times = {
        "compile_ms": compile_ms,
        "first_token_ms": compile_ms + prefill_ms + output.passes[0].ms,
        "same_text": shared > 1,
    }
    if shared < 2:
        return times | {"token_ms": nan, "mask_ms": nan}
    return times | {
        "token_ms": fmean(one.ms for one in output.passes[1:shared]),
        "mask_ms": fmean(step.fill_us + step.apply_us for step in output.steps[1:shared]) / 1e3,
    }
