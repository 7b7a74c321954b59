"""Does a reply match its answer key? The rules are those of BFCL's AST check."""

import re
from typing import Any

from tooldecode.base.types import Call, Json

_MAY_BE_LEFT_OUT = ""
_IGNORED_IN_TEXT = re.compile(r"[ ,./\-_*^]")


def matches(calls: list[Call], answer: list[Json]) -> bool:
    """Whether the calls and the key's entries pair off one to one, in any order."""
    if len(calls) != len(answer):
        return False
    fits = [[n for n, wanted in enumerate(answer) if _call_fits(call, wanted)] for call in calls]
    taken: dict[int, int] = {}

    def place(call: int, tried: set[int]) -> bool:
        """Give `call` an entry, moving an earlier call to another one if need be."""
        for entry in fits[call]:
            if entry not in tried:
                tried.add(entry)
                if entry not in taken or place(taken[entry], tried):
                    taken[entry] = call
                    return True
        return False

    return all(place(call, set()) for call in range(len(calls)))


def _call_fits(call: Call, wanted: Json) -> bool:
    return call.name in wanted and _object_fits(call.arguments, wanted[call.name])


def _object_fits(given: Json, wanted: Json) -> bool:
    allowed = {key: each if isinstance(each, list) else [each] for key, each in wanted.items()}
    return all(
        any(_value_fits(value, option) for option in allowed.get(key, []))
        for key, value in given.items()
    ) and all(key in given or _MAY_BE_LEFT_OUT in options for key, options in allowed.items())


def _value_fits(value: Any, option: Any) -> bool:
    if isinstance(value, dict) and isinstance(option, dict):
        return _object_fits(value, option)
    if isinstance(value, list) and isinstance(option, list):
        return len(value) == len(option) and all(map(_value_fits, value, option))
    if isinstance(value, str) and isinstance(option, str):
        return _plain(value) == _plain(option)
    if value == [] and option == _MAY_BE_LEFT_OUT:
        return True
    return isinstance(value, bool) == isinstance(option, bool) and value == option


def _plain(text: str) -> str:
    return _IGNORED_IN_TEXT.sub("", text).lower().replace("'", '"')
