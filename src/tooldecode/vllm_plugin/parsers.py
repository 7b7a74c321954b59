"""For each format, vLLM's own tool parser with our tag in place of the stock one."""

from collections.abc import Callable
from functools import cache
from typing import Any

from vllm import envs
from vllm.tool_parsers import ToolParserManager

from tooldecode.formats import wire_format
from tooldecode.formats.base import WireFormat
from tooldecode.vllm_plugin import NAMES, PREFIX, hooks, tags

STOCK_NAMES = {"qwen_xml": "qwen3_xml", "glm": "glm47", "harmony": "openai"}


class _Tagging:
    """Mixed into a tool parser, of which vLLM makes a new one for each step of each request."""

    wire: WireFormat
    default_tool_strict_level: Any
    thinking = False  # whether the reply begins inside reasoning, which vLLM will not wait out
    _enforced: frozenset[str] = frozenset()
    _as_written: Any = None

    def get_structural_tag(
        self: Any, request: Any, *, reasoning: bool = False, strict_level: Any = None
    ) -> Any:
        if not (envs.VLLM_ENFORCE_STRICT_TOOL_CALLING and request.tools):
            return None
        if request.tool_choice == "none":
            return None
        levels = type(self.default_tool_strict_level)
        level = levels.PARAMETER if strict_level is None else strict_level
        parent = super().get_structural_tag  # type: ignore[misc]

        def stock(schemas: bool) -> Any:
            if schemas:
                return parent(request, reasoning=reasoning, strict_level=level)
            loose = _with_tools(request, lambda _: {"strict": False})
            return parent(loose, reasoning=reasoning, strict_level=levels.FUNCTION)

        thinking = reasoning or self.thinking
        served = tags.serve(self.wire.name, request, level == levels.PARAMETER, thinking, stock)
        self._enforced = served.enforced
        return served.tag

    def adjust_request(self, request: Any) -> Any:
        request._tooldecode_enforced = self._enforced  # for the parser that will read the reply
        return super().adjust_request(request)  # type: ignore[misc]

    def extract_tool_calls(self, model_output: str, request: Any) -> Any:
        return super().extract_tool_calls(model_output, self._reading(request))  # type: ignore[misc]

    def extract_tool_calls_streaming(self, *args: Any) -> Any:
        return super().extract_tool_calls_streaming(*args[:-1], self._reading(args[-1]))  # type: ignore[misc]

    def _reading(self, request: Any) -> Any:
        """vLLM retypes and unwraps values by their schemas, so it is shown none that held."""
        enforced = getattr(request, "_tooldecode_enforced", ())
        if enforced and self._as_written is None:
            self._as_written = _with_tools(
                request, lambda f: {"parameters": None} if f.name in enforced else {}
            )
        return self._as_written or request


class _Postponing:
    """Mixed into the class in which vLLM joins a reasoning parser and a tool parser."""

    def adjust_request(self: Any, request: Any) -> Any:
        adjust = super().adjust_request  # type: ignore[misc]
        work = hooks.postponed.get()
        if work is None or not request.tools:
            return adjust(request)

        def later(prompt: list[int]) -> None:
            if self.reasoning_parser is None:
                opener = self.tool_parser.wire.outline.think_begin
                tail = self.model_tokenizer.decode(prompt[-len(opener) - 2 :])
                self.tool_parser.thinking = tail.rstrip().endswith(opener)
            adjust(request)

        work.append(later)
        return request


def compose(name: str, get_parser: Callable[[str], Any]) -> Any:
    """vLLM picks a format's wrapper by the parser's name, so it is asked under the stock one."""
    tool_parser = __getattr__(name)
    stock = get_parser(_stock_name(name))
    if stock is None or stock.tool_parser_cls is None:  # no --enable-auto-tool-choice
        return stock
    # Harmony's wrapper is one class, which vLLM sets up anew for each caller.
    kept = {key: getattr(stock, key) for key in ("reasoning_parser_cls", "tool_strict_level")}
    return type(stock.__name__, (_Postponing, stock), kept | {"tool_parser_cls": tool_parser})


@cache
def __getattr__(name: str) -> type:
    if name not in NAMES:
        raise AttributeError(name)
    hooks.install()
    from vllm.tool_parsers.tool_strict_level import ToolStrictLevel

    wire = wire_format(name.removeprefix(PREFIX))
    stock = ToolParserManager.get_tool_parser(_stock_name(name))
    fields = {"wire": wire, "default_tool_strict_level": ToolStrictLevel.PARAMETER}
    return type(name, (_Tagging, stock), fields | {"__module__": __name__})


def _stock_name(name: str) -> str:
    format = name.removeprefix(PREFIX)
    return STOCK_NAMES.get(format, format)


def _with_tools(request: Any, change: Callable[[Any], dict]) -> Any:
    def changed(tool: Any) -> Any:
        function = tags.function_of(tool)
        new = function.model_copy(update=change(function))
        return new if function is tool else tool.model_copy(update={"function": new})

    return request.model_copy(update={"tools": list(map(changed, request.tools))})
