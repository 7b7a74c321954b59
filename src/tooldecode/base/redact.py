"""Keeps the API key out of whatever is stored or printed."""

import json
import os

# Placeholders such as vLLM's "EMPTY" are no secret, and replacing them would damage real text.
_SHORTEST_SECRET = 8


def redact(text: str) -> str:
    key = os.environ.get("OPENAI_API_KEY", "").strip()
    if len(key) < _SHORTEST_SECRET:
        return text
    return text.replace(key, "[API key]").replace(json.dumps(key)[1:-1], "[API key]")
