"""Two replies to one request, token by token."""

import re

from IPython.display import HTML

from tooldecode.base.types import Completion
from tooldecode.display.style import CONDITION_NAMES, PALETTE
from tooldecode.display.tokens import chips
from tooldecode.scoring.verdict import message_of, tool_calls_of


def twin_chips(broken: Completion, valid: Completion) -> HTML:
    """Two replies to one request, with the first token at which they differ marked."""
    has_tokens = all("tokens" in (reply.trace or {}) for reply in (broken, valid))
    both = [
        (reply.trace or {})["tokens"] if has_tokens else _words(reply) for reply in (broken, valid)
    ]
    differs = (n for n, (a, b) in enumerate(zip(*both, strict=False)) if a != b)
    fork = next(differs, min(map(len, both)))
    where = (
        "the token where they part" if has_tokens else "where they part (cut by word, not token)"
    )
    rows = []
    for reply, tokens, colour in zip((broken, valid), both, ("red", "green"), strict=True):
        kinds = [where if n == fork else None for n in range(len(tokens))]
        title = CONDITION_NAMES.get(reply.condition, reply.condition)
        rows.append(chips(tokens, kinds, {where: PALETTE[colour]}, title=title).data)
    return HTML("".join(map(str, rows)))


def _words(reply: Completion) -> list[str]:
    message = message_of(reply)
    functions = [call["function"] for call in tool_calls_of(message)]
    parsed = [message.get("content") or "", *(f"{f['name']}({f['arguments']})" for f in functions)]
    return re.findall(r"<[^<>\s]+>| ?\w+|.", reply.text or "".join(parsed), re.DOTALL)
