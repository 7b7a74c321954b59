"""A long run of characters of bounded length, masked at about the cost of a plain string.

A rule for each position counts exactly, escapes included, but each costs a scan of the vocabulary
to compile. One shared rule for a character compiles at once, but leaves every token to be parsed
at every step. So the two jobs are split:

- The *counter* is a chain of shared rules with a look-ahead that nothing passes. It follows the
  text and knows the room that is left, and adds only single characters to the mask.
- A *window* is a shorter string that starts here: one character, then a counter of its own. Its
  first character has a prepared mask, which holds every token that fits. All positions share it.
"""

from collections.abc import Callable, Iterator
from math import inf
from typing import Literal

from tooldecode.compiler.ebnf.rules import Rule, Rules, Way
from tooldecode.compiler.ebnf.spelling import Spelling
from tooldecode.compiler.regular.charset import CharSet

MAX_MINIMUM = 1024  # a minimum length costs rules for each character
MAX_MAXIMUM = 1 << 17  # longer strings are refused, whatever the schema allows
NEAR = 12  # with this little room left, each position has a mask of its own

_WINDOWS = (24, 17, NEAR)  # a token longer than the window is left out of the mask
_BLOCK = 64  # far from the limit, the counter moves in blocks of this many characters
_FAR = 2 * _BLOCK + _WINDOWS[0]
_NOTHING: Way = (CharSet.of("\0"),)

# What a chain counts towards. Only "string" offers windows. "window" may close the string too.
# "block" ends after exactly its length, and "overrun" later, having ended inside a would-be marker.
Goal = Literal["string", "window", "block", "overrun"]


class Counted:
    def __init__(
        self,
        rules: Rules,
        spelling: Spelling,
        chars: CharSet,
        near: Callable[[int, float, str], Rule],
    ) -> None:
        """`near` writes the rest of the string from where little room is left."""
        self.rules, self.spelling, self.chars, self.near = rules, spelling, chars, near
        self.telling = CharSet.of("".join(spelling.stems))
        self._name = rules.name(("counted", spelling, chars))
        self._escapes = spelling.escapes(rules, chars)
        self._reads: dict[str, list[tuple[Rule, str]]] = {}
        self._close = {
            "string": rules.shared((spelling.close,), ahead=spelling.ahead),
            "window": rules.shared((spelling.close,), ahead=_NOTHING),
        }

    def rule(self, fewest: int, most: float, begun: str, goal: Goal = "string") -> Rule:
        """The rest of a run that has `begun` a marker."""
        if goal == "string" and (most if most < inf else fewest) <= NEAR:
            return self.near(fewest, most, begun)
        if goal == "block" and most == 0:
            return self.rules.never if begun else self.rules.empty
        if goal == "overrun" and most <= 0 and (not begun or most < -NEAR):
            return self.rules.empty if most < 0 and not begun else self.rules.never
        key = self._name, fewest, most, begun, goal
        if goal == "string" and _FAR < most < inf and not fewest and not begun:
            return self.rules.later(key, lambda: self._blocks(most))
        return self.rules.later(key, lambda: self._step(fewest, most, begun, goal))

    def _blocks(self, most: float) -> list[Way]:
        """A short string, or a block and then the same choice again."""
        return [
            (self.rule(0, _FAR - (_FAR - most) % _BLOCK, ""),),
            (self.rule(0, _BLOCK, "", "block"), self.rule(0, most - _BLOCK, "")),
            (self.rule(0, _BLOCK, "", "overrun"), self.rule(0, most - 2 * _BLOCK, "")),
        ]

    def _step(self, fewest: int, most: float, begun: str, goal: Goal) -> Iterator[Way]:
        left = max(fewest - 1, 0), most - 1
        if goal in ("string", "window") and fewest == 0:
            yield (self._close[goal],)
        if goal == "window" and most == 0:
            return
        for quiet, further in self._quiet(begun):
            yield quiet, self.rule(*left, further, goal)
        if goal == "string":
            size = next(size for size in _WINDOWS if size <= (most if most < inf else fewest))
            if fewest == 0:
                yield (self._window(size, begun, "window"),)
            else:  # too short to close: a whole window, and then back to the counter
                rest = self.rule(max(fewest - size, 0), most - size, "")
                yield self._window(size, begun, "block"), rest

    def _window(self, size: int, begun: str, goal: Goal) -> Rule:
        rules, ahead = self.rules, self.spelling.ahead if goal == "window" else _NOTHING

        def ways() -> Iterator[Way]:
            # Split so that the states of a begun marker share one scan of the vocabulary.
            for chars, further in self.spelling.moves(self.chars, begun):
                rest = self.rule(0, size - 1, further, goal)
                for part in (chars - self.telling, chars & self.telling):
                    yield (rules.add((part, rest), ahead=ahead),)
            rest = self.rule(0, size - 1, "", goal)
            escaped = rules.add(*((*escape, rest) for escape in self._escapes), ahead=ahead)
            yield (rules.add(("\\", escaped), ahead=ahead),)

        return rules.later(("window", self._name, size, begun, goal), ways)

    def _quiet(self, begun: str) -> list[tuple[Rule, str]]:
        """The counter's ways to read one character."""
        if begun not in self._reads:
            ways: dict[str, list[Way]] = {"": [("\\", *way) for way in self._escapes]}
            for chars, further in self.spelling.moves(self.chars, begun):
                ways.setdefault(further, []).append((chars,))
            self._reads[begun] = [
                (self.rules.shared(*some, ahead=_NOTHING), further)
                for further, some in ways.items()
            ]
        return self._reads[begun]
