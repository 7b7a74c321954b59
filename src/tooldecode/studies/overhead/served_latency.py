"""What a grammar adds to a request on vLLM, as the client sees it, one request at a time."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from tqdm.auto import tqdm

from tooldecode.base.errors import InputError
from tooldecode.base.machine import hardware
from tooldecode.base.types import Case, Json
from tooldecode.engines.client import RequestFailed, run_async
from tooldecode.engines.vllm import VllmEngine, vllm_engine
from tooldecode.runs.profiles import Profile
from tooldecode.runs.runner import profile_cases
from tooldecode.runs.served import with_vllm

TIMINGS = "timings.json"
CONDITIONS = ("free", "parameter", "custom")
REQUESTS, ROUNDS, MAX_TOKENS = 6, 2, 32


def measure_latency(profile: Profile, out: Path) -> None:
    """Store the time of a one-token reply and of a longer one, for each case and condition.

    Round 0 meets each grammar for the first time; later rounds find it compiled. The prompt is
    in the prefix cache throughout, so that its cost hides nothing.
    """
    profile = with_vllm(profile, speculation=None)
    cases = [case for case in profile_cases(profile) if case.answer != []][:REQUESTS]
    with vllm_engine(profile.target(), profile.vllm, profile.endpoint) as engine:
        engine.check(CONDITIONS)  # which also warms up the model and the grammar backend
        try:
            rows = run_async(_time_rounds(engine, cases))
        except RequestFailed as failure:
            raise InputError(f"A timed request failed: {failure}") from None
        facts = {
            "model": profile.model,
            "format": engine.target.format,
            "stand_in": profile.stand_in,
            "vllm": engine.version,
            "hardware": hardware(all_gpus=True),
            "date": f"{datetime.now(UTC):%Y-%m-%d}",
        }
    out.mkdir(parents=True, exist_ok=True)
    (out / TIMINGS).write_text(json.dumps(facts | {"rows": rows}, indent=0) + "\n")


async def _time_rounds(engine: VllmEngine, cases: Sequence[Case]) -> list[Json]:
    rows = []
    async with engine.client() as client:

        async def timed(case: Case, condition: str, max_tokens: int) -> tuple[list[int], float]:
            body = engine.request(case, condition) | {"max_tokens": max_tokens, "temperature": 0}
            response, seconds = await client.chat(body)
            return response["choices"][0]["token_ids"], round(1000 * seconds, 3)

        for number, case in enumerate(tqdm(cases, desc="Timing", unit="request", leave=False)):
            free_tokens, _ = await timed(case, "free", MAX_TOKENS)
            for turn in range(ROUNDS + 1):
                first = (number + turn) % len(CONDITIONS)  # so that drift favours no condition
                for condition in CONDITIONS[first:] + CONDITIONS[:first]:
                    row: Json = {"case_id": case.id, "condition": condition, "round": turn}
                    row["first_token_ms"] = (await timed(case, condition, 1))[1]
                    if turn:
                        tokens, row["total_ms"] = await timed(case, condition, MAX_TOKENS)
                        row |= {"tokens": len(tokens), "same_text": tokens == free_tokens}
                    rows.append(row)
    return rows
