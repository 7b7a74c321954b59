"""Fetch a model's files, and say plainly when they cannot be had."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from tooldecode.base.errors import InputError


@contextmanager
def fetching(model: str) -> Iterator[None]:
    """Load without transformers' own chatter, turning a failure into one message."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    # Download bars are the hub's, and still show.
    hook = logging.set_tqdm_hook(lambda _, args, kwargs: logging.EmptyTqdm(*args, **kwargs))
    try:
        yield
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0] if str(error).strip() else type(error).__name__
        raise InputError(
            f"Model {model!r} could not be downloaded or loaded: {cause} "
            "Check its name, the network, and HF_TOKEN if it is gated."
        ) from error
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(hook)


@cache
def load_tokenizer(model: str, revision: str | None = None) -> Any:
    from transformers import AutoTokenizer

    with fetching(model):
        return AutoTokenizer.from_pretrained(model, revision=revision, trust_remote_code=False)


def model_revision(model: str, revision: str | None = None) -> str | None:
    """The commit of a model that is in the hub's cache. A local folder has none."""
    from huggingface_hub import try_to_load_from_cache

    if Path(model).is_dir():
        return None
    config = try_to_load_from_cache(model, "config.json", revision=revision)
    return Path(config).parent.name if isinstance(config, str) else revision
