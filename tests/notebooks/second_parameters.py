"""For each notebook, lines to run after its parameters cell, and words that it must then show."""

SECOND: dict[str, tuple[str, list[str]]] = {}

# 01, 02 and 06
_CALLS = '[("get_weather", {"location": "Lima", "days": 5}), ("send_mail", {"to": ["a@b.no"]})]'
SECOND["01_wire_formats"] = (
    f'FORMAT = "deepseek_v4"\nQUESTION = "Mail the forecast."\nCALLS = {_CALLS}',
    ["in the format `deepseek_v4`", "The same 2 calls cost", "is not declared above", "Lima"],
)
SECOND["02_structural_tags"] = (
    f'STEP_FORMAT = "deepseek_v4"\nSTEP_CALLS = {_CALLS}\nFEW = 7',
    ["in the format `deepseek_v4`", "days: an integer from 1 to 7", "send_mail"],
)
SECOND["06_guarantee_limits"] = (
    'SEED = 1\nFORMATS = ["hermes", "kimi_k3"]\nNOISE_CALLS = 31',
    ["hard ones in 2 formats", "31 noise calls"],
)

# 03, 04 and 05
SECOND["03_schema_accuracy"] = (
    "TEMPERATURES = []; RETRIES = 0; CALLS = 70; MORE_RUNS = ['data/recorded/models/135M']",
    ["70 valid calls in a row", "No retry was sent"],
)
SECOND["04_mask_overhead"] = (
    "FORMATS = ['deepseek_v31']; NEGLIGIBLE = 1; SPEEDS = [40]; SIZES = {'tools': [9, 3]}; "
    "TOOLS = 'data/workloads/agent/playwright.json'",
    ["From 3 to 9 tools", "At 40 tokens a second", "100% of a step", "calls to your tools"],
)
SECOND["05_speculative_decoding"] = (
    "WORKLOAD = 'bfcl:parallel'; REQUESTS = 2; MAX_TOKENS = 12; LENGTHS = [3]",
    ["12 tokens in", "with drafts of up to 3"],
)

# 07
SECOND["07_qualify_an_upgrade"] = (
    "OLD, NEW = 'data/recorded/h100/default-t0-a', 'data/recorded/h100/parameter-t0-a'; "
    "REQUESTS = 600; MARGIN = 3; LOG = 'data/recorded/h100/mcp-t1'; HOSTED = ['kimi-k3']",
    ["the new server passes", "On 600 requests", "the margin is 3"],
)
