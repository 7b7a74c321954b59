"""Notebook 06: where a tag's guarantee fails."""

from tooldecode.studies.limits.key_order import (
    NoTags,
    argument_pressure,
    order_effect,
    order_rates,
    plot_removed_mass,
    replies,
    run_key_order,
)
from tooldecode.studies.limits.keywords import keyword_map, plot_keyword_map
from tooldecode.studies.limits.noise import (
    TAG_CONDITIONS,
    TAG_NAMES,
    noise_rates,
    noise_through_vllm,
    noise_trials,
    outcome_table,
    recorded_noise,
)
from tooldecode.studies.limits.schemas import audit_table, ebnf, is_valid

__all__ = [
    "TAG_CONDITIONS",
    "TAG_NAMES",
    "NoTags",
    "argument_pressure",
    "audit_table",
    "ebnf",
    "is_valid",
    "keyword_map",
    "noise_rates",
    "noise_through_vllm",
    "noise_trials",
    "order_effect",
    "order_rates",
    "outcome_table",
    "plot_keyword_map",
    "plot_removed_mass",
    "recorded_noise",
    "replies",
    "run_key_order",
]
