"""One pass of a drafter as chips, and the benchmark as a table."""

from typing import TYPE_CHECKING

import pandas as pd
from IPython.display import HTML

from tooldecode.base.types import Json
from tooldecode.display.style import PALETTE
from tooldecode.display.tokens import chips
from tooldecode.runs.provenance import passes_provenance

if TYPE_CHECKING:
    from tooldecode.engines.local.decoding import Output, Pass
    from tooldecode.engines.local.model import Model

_FATES = {
    "accepted": PALETTE["green"],
    "rejected": PALETTE["orange"],
    "forbidden": PALETTE["red"],
    "the model's own": PALETTE["blue"],
}


def pass_chips(model: "Model", output: "Output", step: "Pass") -> HTML:
    """One pass of a filtered drafter: what was guessed, above what was written."""
    draft, position = step.draft, step.position
    before = output.tokens[max(0, position - 6) : position]
    written = output.tokens[position : position + step.accepted + 1]
    fates = ["accepted"] * step.accepted + ["rejected"] * (draft.sent - step.accepted)
    fates += ["forbidden"] * (len(draft.tokens) - draft.sent)
    rows = {
        "Drafted": (draft.tokens, fates),
        "Written": (written, [*fates[: step.accepted], "the model's own"][: len(written)]),
    }
    shown = [
        chips(
            [model.pieces[token] for token in [*before, *tokens]],
            [None] * len(before) + list[str | None](kinds),
            _FATES,
            title=title,
        ).data
        for title, (tokens, kinds) in rows.items()
    ]
    return HTML("".join(map(str, shown)))


def benchmark_table(result: Json) -> pd.DataFrame:
    """`tables.benchmark`'s result, a row for each drafter."""
    rows = {
        name: {
            "tokens/pass": f"{row['tokens_per_pass']:.1f}",
            "speed-up": "{:.2f} ({:.2f} to {:.2f})".format(
                row["speedup"], *row["speedup_interval"]
            ),
            "over n-gram": f"{row['over_ngram']:.2f}" if row["over_ngram"] else "",
            "over free": f"{row['over_unconstrained']:.2f}",
            "identical": f"{result['requests'] - len(row['differing'])}/{result['requests']}",
            "tokens/pass*": f"{row['tokens_per_pass_with_whole_markers']:.1f}",
        }
        for name, row in result["drafters"].items()
    }
    return pd.DataFrame(rows).T.rename_axis("drafter")


def benchmark_text(result: Json) -> str:
    return "\n".join(
        [
            passes_provenance(result["measured_on"], f"{result['requests']} requests"),
            f"No drafter: {result['baseline_tokens_per_second']:.1f} tokens/s under our tag, "
            f"{result['unconstrained_tokens_per_second']:.1f} free.",
            benchmark_table(result).to_string(),
            "* Estimated, had each marker been one token. Intervals are 95%, by bootstrap.",
        ]
    )
