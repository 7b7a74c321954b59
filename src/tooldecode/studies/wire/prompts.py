"""The prompt that a model's own chat template builds, where the template can be had."""

import json
from pathlib import Path

from huggingface_hub import hf_hub_download
from jinja2 import TemplateError
from transformers.utils.chat_template_utils import render_jinja_template

from tooldecode.base.errors import InputError
from tooldecode.base.types import Message, Tool
from tooldecode.formats.typescript import declare_namespace
from tooldecode.grammar.vocab import HUB_SECONDS


def own_prompt(model: str, messages: list[Message], tools: list[Tool]) -> str:
    """Rendered in Jinja's sandbox: only the template is fetched, never the model's code."""
    try:
        rendered = render_jinja_template(
            [messages],
            tools=list(tools),
            chat_template=_template(model),
            add_generation_prompt=True,
            # Kimi's template leaves this to the tokenizer code that is not run here.
            tools_ts_str=declare_namespace(tools),
        )
    except (TemplateError, TypeError) as error:
        raise InputError(f"The chat template of {model} did not render: {error}") from None
    return rendered[0][0]  # the prompts come first, and ours is the only one


def _template(model: str) -> str:
    template = _read(model, "chat_template.jinja")
    if template is None and (config := _read(model, "tokenizer_config.json")):
        template = json.loads(config).get("chat_template")
    if not isinstance(template, str):
        raise InputError(f"The chat template of {model} could not be had.")
    return template


def _read(model: str, filename: str) -> str | None:
    try:
        path = Path(model, filename)
        if not path.parent.is_dir():
            path = Path(hf_hub_download(model, filename, etag_timeout=HUB_SECONDS))
        return path.read_text(encoding="utf-8")
    except Exception:  # the hub client's errors share no base class
        return None
