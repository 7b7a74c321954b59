"""The noise trials under their names of release 0.1."""

from tooldecode.base.tools import parameters_of
from tooldecode.base.types import Tool
from tooldecode.compiler.schema.nodes import Document
from tooldecode.formats.base import WireFormat
from tooldecode.studies.limits import noise
from tooldecode.studies.limits.noise_model import Attempt

served_noise = noise.noise_through_vllm


def judge_attempt(
    wire: WireFormat, tool: Tool, attempt: Attempt, warned: set[str]
) -> tuple[str, str]:
    """Here a warning is a keyword without its path."""
    nodes = Document(parameters_of(tool)).everything
    return noise.judge_attempt(wire, tool, attempt, {(n.path, k) for n in nodes for k in warned})
