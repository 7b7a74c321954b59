"""What a grammar adds to a request on the profile's engine, one request at a time."""

import secrets
from collections.abc import Sequence
from dataclasses import replace
from math import nan
from statistics import fmean
from zlib import crc32

import pandas as pd
from tqdm.auto import tqdm

from tooldecode.base.errors import InputError
from tooldecode.base.tools import normalise_tool
from tooldecode.base.types import Case, Json
from tooldecode.engines.client import RequestFailed, run_async
from tooldecode.engines.launcher import installed_vllm
from tooldecode.engines.local import LocalEngine
from tooldecode.engines.local.constraint import clock
from tooldecode.engines.local.decoding import Output
from tooldecode.engines.local.model import shared_length
from tooldecode.engines.vllm import VllmEngine
from tooldecode.lab import Lab
from tooldecode.runs.profiles import Profile
from tooldecode.runs.provenance import footer, target_facts
from tooldecode.runs.runner import profile_cases

CONDITIONS = ("free", "parameter", "custom")
ROUNDS = 2


def measured_latency(lab: Lab, requests: int, max_tokens: int) -> tuple[pd.DataFrame, str]:
    """A row for each request, round and condition, and a footer. Round 0 compiles the grammar."""
    profile = lab.profile

    def on_vllm(case: Case, max_tokens: int) -> pd.DataFrame:
        with lab.engine() as engine:
            return with_token_times(time_served(engine, [_with_new_tools(case)], max_tokens))

    if profile.engine == "local":
        table = lab.measure("latency", local_latency, profile, requests, max_tokens, ROUNDS + 1)
    else:
        table = lab.measure("latency", on_vllm, max_tokens, over=_calling(lab.cases())[:requests])
    engine = "local engine" if profile.engine == "local" else installed_vllm(profile.vllm).strip()
    return table, footer(table.attrs["origin"], target_facts(profile.target().model_dump()), engine)


def time_served(engine: VllmEngine, cases: Sequence[Case], max_tokens: int) -> list[Json]:
    """The time of a one-token reply and of a longer one, with the prompt in the prefix cache."""
    engine.check(CONDITIONS)  # which also warms up the model and the grammar backend
    try:
        return run_async(_time_rounds(engine, cases, max_tokens))
    except RequestFailed as failure:
        raise InputError(f"A timed request failed: {failure}") from None


def with_token_times(rows: list[Json]) -> pd.DataFrame:
    table = pd.DataFrame(rows)
    later_tokens = (table["tokens"] - 1).where(table["tokens"] > 1)
    return table.assign(
        cold=table["round"] == 0,
        same_text=table["same_text"].eq(True),
        token_ms=(table["total_ms"] - table["first_token_ms"]) / later_tokens,
    )


async def _time_rounds(engine: VllmEngine, cases: Sequence[Case], max_tokens: int) -> list[Json]:
    rows = []
    async with engine.client() as client:

        async def timed(case: Case, condition: str, limit: int) -> tuple[list[int], float]:
            body = engine.request(case, condition) | {"max_tokens": limit, "temperature": 0}
            body.pop("max_completion_tokens", None)
            response, seconds = await client.chat(body)
            return response["choices"][0]["token_ids"], round(1000 * seconds, 3)

        for case in cases:
            free_tokens, _ = await timed(case, "free", max_tokens)
            for turn in range(ROUNDS + 1):
                for condition in _in_turn(case, turn):
                    row: Json = {"case_id": case.id, "condition": condition, "round": turn}
                    row["first_token_ms"] = (await timed(case, condition, 1))[1]
                    if turn:
                        tokens, row["total_ms"] = await timed(case, condition, max_tokens)
                        row |= {"tokens": len(tokens), "same_text": tokens == free_tokens}
                    rows.append(row)
    return rows


def _in_turn(case: Case, turn: int) -> tuple[str, ...]:
    """The conditions take turns to go first, so that drift favours none."""
    first = (crc32(case.id.encode()) + turn) % len(CONDITIONS)
    return CONDITIONS[first:] + CONDITIONS[:first]


def _calling(cases: Sequence[Case]) -> list[Case]:
    return [case for case in cases if case.tools and case.answer != []]


def _with_new_tools(case: Case) -> Case:
    """One more tool, so that a server which has met this request has not met its grammar."""
    schema = {"type": "object", "properties": {}}
    unseen = normalise_tool({"name": f"unused_{secrets.token_hex(3)}", "parameters": schema})
    return replace(case, request=case.request | {"tools": [*case.tools, unseen]})


def local_latency(profile: Profile, requests: int, max_tokens: int, rounds: int) -> pd.DataFrame:
    """A row for each request, round and condition. Round 0 is `cold`: it compiles the grammar.

    The conditions take turns to go first. A prompt is read once and every condition is charged
    that same time, since its noise would otherwise drown what the grammar adds.
    """
    target = profile.with_sampling(max_tokens=max_tokens, temperature=0.0).target()
    engine = LocalEngine(target, profile.local)  # the Lab's weights, with an empty grammar cache
    cases = _calling(profile_cases(profile))[:requests]
    # The warm-up has a tool of its own, so that it compiles none of the timed grammars.
    tools = [{"type": "function", "function": {"name": "warm_up"}}]
    warm_up, _ = engine.begin(Case("warm-up", cases[0].request | {"tools": tools}), "custom")
    engine.finish(warm_up, engine.prefill(warm_up))

    rows = []
    for case in tqdm(cases, desc="Timing requests", leave=False):
        start = clock(engine.model.device)
        cache = engine.prefill(engine.begin(case, "free")[0])
        prefill_ms = (clock(engine.model.device) - start) * 1e3
        for turn in range(rounds):
            outputs, compile_ms = {}, {}
            for condition in _in_turn(case, turn):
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
