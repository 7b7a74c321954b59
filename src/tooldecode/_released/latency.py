"""What a grammar adds to one request at a time, as release 0.1's notebook 04 timed it."""

from collections.abc import Sequence
from math import nan
from statistics import fmean
from zlib import crc32

import pandas as pd
from scipy import special
from tqdm.auto import tqdm

from tooldecode.base.errors import InputError
from tooldecode.base.types import Case, Json
from tooldecode.engines.client import RequestFailed, run_async
from tooldecode.engines.local import LocalEngine
from tooldecode.engines.local.constraint import clock
from tooldecode.engines.local.decoding import Output
from tooldecode.engines.local.model import shared_length
from tooldecode.engines.vllm import VllmEngine
from tooldecode.runs.profiles import Profile
from tooldecode.runs.runner import profile_cases
from tooldecode.scoring.stats import ALPHA

CONDITIONS = ("free", "parameter", "custom")
ROUNDS = 2
MEASURES = ("first token, new tools", "first token, known tools", "each later token")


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


def added_latency(rows: pd.DataFrame) -> pd.DataFrame:
    """What each condition adds to `free`, in milliseconds, with a 95% Student's t interval.

    Rounds are paired with `free` and averaged for each request; the requests are the sample.
    Later tokens are compared only where both wrote the same text.
    """
    cold = rows["cold"].astype(bool)
    selections = (
        (rows[cold], "first_token_ms"),
        (rows[~cold], "first_token_ms"),
        (rows[rows["same_text"]], "token_ms"),
    )
    table = []
    for measure, (selected, column) in zip(MEASURES, selections, strict=True):
        times = selected.pivot(index=["case_id", "round"], columns="condition", values=column)
        times = times.reindex(columns=sorted({"free", *rows["condition"]}))  # each may be empty
        for condition in times.columns.drop("free")[::-1]:
            pairs = times[["free", condition]].dropna().groupby("case_id").mean()
            added = pairs[condition] - pairs["free"]
            error = added.std() / max(len(added), 1) ** 0.5
            reach = special.stdtrit(len(added) - 1, 1 - ALPHA / 2) * error
            table.append(
                {"measure": measure, "condition": condition, "requests": len(added)}
                | {"free_ms": pairs["free"].mean(), "added_ms": added.mean()}
                | {"low": added.mean() - reach, "high": added.mean() + reach}
            )
    return pd.DataFrame(table)
