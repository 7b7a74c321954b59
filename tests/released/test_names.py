"""Every name of release 0.1 (`names.txt`) still imports, and takes the arguments that it took."""

import inspect
import subprocess
import sys
from importlib import import_module
from itertools import groupby
from pathlib import Path

import pytest

import tooldecode

LINES = Path(__file__).with_name("names.txt").read_text().splitlines()
MODULES = {
    module: [line.partition(":")[2] for line in lines]
    for module, lines in groupby(sorted(LINES), lambda line: line.partition(":")[0])
}


def find(module, dotted):
    found = import_module(module)
    for name in dotted.split("."):
        fields = [getattr(found, kind, {}) for kind in ("__dataclass_fields__", "model_fields")]
        if any(name in each for each in [*fields, getattr(found, "__annotations__", {})]):
            return None
        found = getattr(found, name)
    return found


def check_arguments(function, released):
    """`released` is like `a, b=, *, c=`, where `=` marks an optional argument."""
    signature = inspect.signature(function)
    before_star, _, after_star = released.partition("*")
    positional = [name for name in before_star.split(", ") if name]
    keywords = [name for name in after_star.split(", ")[1:] if not name.startswith("*")]
    assert list(signature.parameters)[: len(positional)] == [n.rstrip("=") for n in positional]
    signature.bind(*positional, **{name.rstrip("="): None for name in keywords})
    required = [name for name in positional if not name.endswith("=")]
    signature.bind(*required, **{name: None for name in keywords if not name.endswith("=")})


@pytest.mark.parametrize("module", MODULES)
def test_a_released_module_keeps_its_names_and_arguments(module):
    for entry in MODULES[module]:
        name, called, arguments = entry.removesuffix(")").partition("(")
        found = find(module, name)
        if called:
            check_arguments(found, arguments)


def test_an_old_path_gives_the_very_module():
    assert import_module("tooldecode.grammar.ebnf.rules").__name__.endswith("compiler.ebnf.rules")
    assert tooldecode.errors.InputError is import_module("tooldecode.base.errors").InputError


@pytest.mark.parametrize("name", ["views.nothing", "grammar.ebnf.nothing", "notebook.nothing"])
def test_a_path_that_never_was_is_not_found(name):
    with pytest.raises(ModuleNotFoundError):
        import_module(f"tooldecode.{name}")


def test_the_documented_module_command_runs():
    command = [sys.executable, "-m", "tooldecode.experiments.coverage", "--help"]
    assert "usage" in subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_the_ten_public_names_load():
    assert len(tooldecode.__all__) == 10
    assert all(callable(getattr(tooldecode, name)) for name in tooldecode.__all__)
