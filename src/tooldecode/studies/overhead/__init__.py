"""Notebook 04: what a grammar costs.

`timing` replays the calls of `samples` with no model, `latency` times whole requests on the
profile's engine, and `tables` and `figures` do the rest. `benchmark` is `tooldecode bench masks`.
"""

from tooldecode.formats.phases import PHASES
from tooldecode.grammar.vocab import vocabulary_for
from tooldecode.studies.overhead.figures import plot_one_call, plot_spread
from tooldecode.studies.overhead.latency import measured_latency
from tooldecode.studies.overhead.samples import (
    BOUNDED_FEATURES,
    ORDINARY_FEATURES,
    bfcl_samples,
    feature_sample,
)
from tooldecode.studies.overhead.tables import (
    added_latency,
    batches_within,
    h100_load,
    mean_steps,
    spread,
)
from tooldecode.studies.overhead.timing import reply_text, time_batches, time_masks
