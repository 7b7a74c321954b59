"""Make the grammar demand keys in another order than the schema lists, and see what it costs."""

from dataclasses import replace

import pandas as pd
from matplotlib.container import BarContainer
from matplotlib.ticker import PercentFormatter

from tooldecode.base.errors import InputError
from tooldecode.base.tools import parameters_of
from tooldecode.base.types import AS_SERVED, Case, Tool
from tooldecode.display.parts import Panels, panels
from tooldecode.display.style import CONDITION_COLOURS, INK, label
from tooldecode.display.tokens import printable
from tooldecode.engines.names import wire_names
from tooldecode.formats.phases import token_phases
from tooldecode.grammar.stock import stock_tag
from tooldecode.lab import Lab
from tooldecode.runs.provenance import provenance
from tooldecode.runs.store import Run
from tooldecode.runs.workloads import load_workload
from tooldecode.scoring.scores import change_text, rate, score
from tooldecode.scoring.stats import PairedRates
from tooldecode.scoring.verdict import message_of, tool_calls_of

# `as-served` applies the tag that `reversed_cases` puts in each request; the others ignore it.
ARMS = {
    "parameter": "stock tag, keys as listed",
    AS_SERVED: "stock tag, keys reversed",
    "custom": "our tag",
}


class NoTags(InputError):
    """The profile's server cannot run the experiment."""


def reversed_cases(
    format: str, size: int, seed: int = 0, reasoning: bool = False, for_servers: bool = False
) -> list[Case]:
    """BFCL requests whose one tool has several parameters, each with a tag that reverses them.

    `for_servers` keeps the arms alike there: it leaves out names that would be changed on the wire,
    and allows a second call, since forbidding one makes vLLM apply a tag of its own.
    """
    cases = load_workload("bfcl:simple_python", seed=seed)
    several = [case for case in cases if len(parameters_of(case.tools[0])["properties"]) > 1]
    several = [case for case in several if not (for_servers and wire_names(case.request))]
    if not 0 < size <= len(several):
        raise InputError(f"The experiment on key order takes 1 to {len(several)} requests.")
    tagged = []
    for case in several[:size]:
        backwards = [_reversed(tool) for tool in case.tools]
        tag = stock_tag(format, backwards, parallel=for_servers, reasoning=reasoning)
        own = {"structured_outputs": {"structural_tag": tag.model_dump_json()}}
        single = {} if for_servers else {"parallel_tool_calls": False}
        tagged.append(replace(case, request=case.request | own | single))
    return tagged


def run_key_order(lab: Lab, size: int, seed: int, only: str | None = None) -> Run:
    """The three `ARMS` on the profile's engine, or on the local one for `only` that request."""
    target, local = lab.profile.target(), only is not None or lab.profile.engine == "local"
    if not target.format:
        raise NoTags("The profile names no wire format, so no tag can be built.")
    # A server starts its grammar where the reasoning ends.
    cases = reversed_cases(target.format, size, seed, target.reasoning and local, for_servers=True)
    if lab.profile.engine == "endpoint":
        with lab.engine() as engine:
            try:
                engine.check(ARMS)
            except InputError as reason:
                raise NoTags(str(reason)) from None
    return lab.run([case for case in cases if only in (None, case.id)], list(ARMS), local=local)


def _reversed(tool: Tool) -> Tool:
    schema = parameters_of(tool)
    backwards = schema | {"properties": dict(reversed(schema["properties"].items()))}
    return tool | {"function": tool["function"] | {"parameters": backwards}}


def replies(run: Run) -> pd.DataFrame:
    """`score`, with each row's `arm`, `question`, the `call` as written and the `answer` key."""
    rows = []
    for reply in run.completions:
        case, calls = run.cases[reply.case_id], tool_calls_of(message_of(reply))
        written = "; ".join("{name} {arguments}".format(**call["function"]) for call in calls)
        rows.append((ARMS[reply.condition], case.question, written or "(no call)", case.answer))
    table = score(run).join(pd.DataFrame(rows, columns=["arm", "question", "call", "answer"]))
    table["correct"] = table.correct.fillna(False).astype(bool)
    table.attrs["provenance"] = provenance([run], "BFCL simple_python")
    return table


def order_rates(replies: pd.DataFrame) -> pd.DataFrame:
    """For `plot_rates`: the valid and the correct replies of each arm."""
    return pd.DataFrame(
        {"group": f"{measure.title()}, of all requests", "label": arm, "condition": condition}
        | rate(own[measure].sum(), len(own))
        for measure in ("valid", "correct")
        for condition, arm in ARMS.items()
        for own in [replies[replies.condition == condition]]
    )


def order_effect(replies: pd.DataFrame) -> str:
    """What reversal does to correctness, paired by request, with its 95% interval."""
    correct = replies.pivot(index="case_id", columns="condition", values="correct")
    paired = PairedRates.of(correct["parameter"], correct[AS_SERVED])
    return change_text(paired.change, *paired.interval())


def mask_pressure(run: Run) -> pd.DataFrame:
    """A row for each token of a local run: the probability that the mask removed at its step."""
    frames = []
    for completion in run.completions:
        if trace := completion.trace:
            phases = token_phases(run.settings["format"], [t.encode() for t in trace["tokens"]])
            columns = {"token": trace["tokens"], "phase": phases}
            columns |= {name: trace[name] for name in ("removed_mass", "overruled")}
            names = {"case_id": completion.case_id, "condition": completion.condition}
            frames.append(pd.DataFrame(names | columns))
    return pd.concat(frames, ignore_index=True)


def argument_pressure(run: Run, most: int) -> pd.DataFrame:
    """`mask_pressure` on the first `most` tokens of the arguments, in the two stock arms."""
    pressure, arms = mask_pressure(run), []
    for condition in ("parameter", AS_SERVED):
        own = pressure[pressure.condition == condition]
        inside = own[own.phase.isin(["keys", "values"])]  # empty if the model made no call
        arms.append((own if inside.empty else inside).head(most).assign(arm=ARMS[condition]))
    return pd.concat(arms)


def plot_removed_mass(data: pd.DataFrame, axes: Panels) -> list[BarContainer]:
    """A panel for each `arm`, and in it a bar for each token of one reply."""
    drawn = []
    for arm, rows, ax in panels(data, "arm", axes):
        rows = rows.reset_index(drop=True)
        colour = CONDITION_COLOURS[rows.condition[0]]
        drawn.append(ax.bar(rows.index, rows.removed_mass, color=colour))
        overruled = rows[rows.overruled]
        ax.scatter(overruled.index, overruled.removed_mass + 0.1, marker="v", color=INK)
        ticks = [label(printable(token)) for token in rows.token]
        ax.set_xticks(rows.index, ticks, rotation=90, size="x-small")
        ax.set(title=label(arm), ylim=(0, 1.2), yticks=[0, 0.5, 1], ylabel="Removed")
        ax.set_xlim(-0.7, data.groupby("arm").size().max() - 0.3)
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        ax.tick_params(axis="x", length=0)
    return drawn
