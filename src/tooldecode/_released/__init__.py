"""Keeps the import paths of release 0.1 working. They get no new features."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import CodeType, ModuleType

from tooldecode._released.table import MOVED

_PREFIX = "tooldecode."


def install() -> None:
    sys.meta_path.insert(0, _OldPaths())


class _OldPaths(MetaPathFinder, Loader):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not name.startswith(_PREFIX) or _homes(name) is None:
            return None
        is_package = any(old.startswith(f"{name.removeprefix(_PREFIX)}.") for old in MOVED)
        return ModuleSpec(name, self, is_package=is_package)

    def exec_module(self, module: ModuleType) -> None:
        homes = [import_module(home) for home in _homes(module.__name__) or []]
        if len(homes) == 1 and not hasattr(module, "__path__"):
            sys.modules[module.__name__] = homes[0]  # the very module, so that patching it works
            return
        for home in reversed(homes):
            vars(module).update((n, v) for n, v in vars(home).items() if not n.startswith("__"))

    def get_code(self, name: str) -> CodeType:
        """For `python -m`."""
        home = (_homes(name) or [])[-1]
        # An old path has no file, so argv[0] is None, which XGrammar cannot be imported with.
        source = "import runpy, sys; sys.argv[0] = '-m'; "
        source += f"runpy.run_module({home!r}, run_name='__main__', alter_sys=True)"
        return compile(source, name, "exec")


def _homes(name: str) -> list[str] | None:
    old = name.removeprefix(_PREFIX)
    if old in MOVED:
        return [_PREFIX + home for home in MOVED[old]]
    package, _, module = old.rpartition(".")
    moved = [_PREFIX + home for home in MOVED.get(package, [])]
    if moved and hasattr(import_module(moved[0]), "__path__") and find_spec(f"{moved[0]}.{module}"):
        return [f"{moved[0]}.{module}"]
    return None
