"""For each notebook, lines to run after its parameters cell, and words that it must then show."""

SECOND: dict[str, tuple[str, list[str]]] = {}

# 01, 02 and 06

# 03, 04 and 05
SECOND["03_schema_accuracy"] = (
    "TEMPERATURES = []; RETRIES = 0; CALLS = 70; MORE_RUNS = ['data/recorded/models/135M']",
    ["70 valid calls in a row", "No retry was sent"],
)
SECOND["04_mask_overhead"] = (
    "FORMATS = ['deepseek_v31']; NEGLIGIBLE = 1; SPEEDS = [40]; SIZES = {'tools': [9, 3]}",
    ["From 3 to 9 tools", "At 40 tokens a second", "100% of a step"],
)
SECOND["05_speculative_decoding"] = (
    "REQUESTS = 2; MAX_TOKENS = 12; LENGTHS = [3]",
    ["12 tokens in", "with drafts of up to 3"],
)

# 07
SECOND["07_qualify_an_upgrade"] = (
    "OLD, NEW = 'data/recorded/h100/default-t0-a', 'data/recorded/h100/parameter-t0-a'; "
    "REQUESTS = 600; MARGIN = 3; LOG = 'data/recorded/h100/mcp-t1'; HOSTED = ['kimi-k3']",
    ["the new server passes", "On 600 requests", "the margin is 3"],
)
