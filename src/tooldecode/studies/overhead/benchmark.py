"""`tooldecode bench masks`: our tag against the stock one, as ratios within one run."""

from collections.abc import Sequence

import pandas as pd

from tooldecode.base.machine import hardware, versions
from tooldecode.base.types import Json
from tooldecode.formats import FORMATS
from tooldecode.grammar.check import accepts
from tooldecode.grammar.tag import structural_tag
from tooldecode.grammar.vocab import vocabulary_for
from tooldecode.runs.profiles import Profile
from tooldecode.studies.overhead.samples import BOUNDED_FEATURES, bfcl_samples, feature_sample
from tooldecode.studies.overhead.timing import GRAMMARS, reply_text, time_masks


def bench_masks(profile: Profile, formats: Sequence[str] = FORMATS) -> Json:
    """No model runs. `profile` gives the seed, and a vocabulary where the real one is missing."""
    vocabularies = {format: vocabulary_for(format, profile.model) for format in formats}
    seed = profile.workload.seed
    samples = bfcl_samples(6, tools=1, seed=seed) + bfcl_samples(2, tools=10, seed=seed)
    ordinary = time_masks(vocabularies, samples)
    bounded = time_masks(
        vocabularies, [feature_sample(name, *case) for name, case in BOUNDED_FEATURES.items()]
    )
    masks = _means(ordinary.steps, "fill_us", "format")
    compiles = _means(ordinary.compiles, "cold_ms", "format")
    builds = _means(ordinary.compiles, "build_ms", "format")
    cliffs = _means(bounded.steps, "fill_us", "format", "sample")
    cliff_compiles = _means(bounded.compiles, "cold_ms", "format", "sample")
    results = {
        format: {
            "vocabulary": vocabulary.name,
            "mask_us": masks[format],
            "compile_ms": compiles[format],
            "build_ms": builds[format],
            "mask_ratio": masks[format]["custom"] / masks[format]["stock"],
            "compile_ratio": compiles[format]["custom"] / compiles[format]["stock"],
            "bounded": {
                name: {
                    "mask_us": cliff,
                    "compile_ms": cliff_compiles[format, name],
                    "speedup": cliff["stock"] / cliff["custom"],
                    "enforced": bound_is_enforced(format, name),
                }
                for (its_format, name), cliff in cliffs.items()
                if its_format == format
            },
        }
        for format, vocabulary in vocabularies.items()
    }
    return {
        "formats": results,
        "refused": ordinary.refused + bounded.refused,
        "notes": sorted({vocabulary.note for vocabulary in vocabularies.values()} - {""}),
        "hardware": hardware(),
        "versions": versions("xgrammar", "llguidance"),
    }


def _means(table: pd.DataFrame, column: str, *keys: str) -> dict:
    means = table.groupby([*keys, "grammar"], sort=False)[column].mean().unstack(sort=False)
    return means[list(GRAMMARS)].round(2).to_dict("index")


def bound_is_enforced(format: str, feature: str) -> bool:
    """Whether our tag takes a string that is exactly at the bound, and refuses one past it."""
    schema, _ = BOUNDED_FEATURES[feature]
    bound = schema.get("maxLength") or int(schema["pattern"].rpartition(",")[2].rstrip("}$"))
    at, past = (feature_sample(feature, schema, "a" * length) for length in (bound, bound + 1))
    tag = structural_tag(format, at.tools)
    return accepts(tag, reply_text(format, at)) and not accepts(tag, reply_text(format, past))


def text(result: Json) -> str:
    def each(times: Json) -> str:
        return " / ".join(f"{times[grammar]:,.0f}" for grammar in GRAMMARS)

    ordinary, bounded = [], []
    for format, row in result["formats"].items():
        ordinary.append(
            {"format": format, "mask us": each(row["mask_us"])}
            | {"mask ratio": f"{row['mask_ratio']:.2f}", "compile ms": each(row["compile_ms"])}
            | {"compile ratio": f"{row['compile_ratio']:.2f}", "build ms": each(row["build_ms"])}
        )
        bounded += [
            {"format": format, "schema": name, "mask us": each(cliff["mask_us"])}
            | {"speed-up": f"{cliff['speedup']:.1f}", "compile ms": each(cliff["compile_ms"])}
            | {"bound enforced": "yes" if cliff["enforced"] else "NO"}
            for name, cliff in row["bounded"].items()
        ]
    left_out = [
        f"Left out: {row['sample']} in {row['format']}, which {row['grammar']} refuses."
        for row in result["refused"]
    ]
    libraries = ", ".join(f"{name} {version}" for name, version in result["versions"].items())
    return "\n".join(
        [
            f"Mean times for {' / '.join(GRAMMARS)}; {libraries}; {result['hardware']}",
            "\nOrdinary schemas (BFCL calls). Ratios are custom over stock.",
            pd.DataFrame(ordinary).to_string(index=False),
            "\nBounded strings. The speed-up is stock over custom.",
            pd.DataFrame(bounded).to_string(index=False),
            *left_out,
            *result["notes"],
        ]
    )
