"""Code that most runs never use, kept packed in memory until one does.

What the daemon imports is in every process of every run. A late import from the disk will not do
either: an upgrade may have replaced the files, or the run's user may not be able to read them.
"""

import importlib.util
import marshal
import pkgutil
import sys
import zlib
from collections.abc import Sequence
from importlib.abc import InspectLoader, Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import NamedTuple, cast


class _Packed(NamedTuple):
    code: bytes
    is_package: bool


class _Shelf(Loader):
    def __init__(self) -> None:
        self.modules: dict[str, _Packed] = {}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        packed = self.modules.get(name)
        return ModuleSpec(name, self, is_package=packed.is_package) if packed else None

    def exec_module(self, module: ModuleType) -> None:
        exec(marshal.loads(zlib.decompress(self.modules[module.__name__].code)), vars(module))


_SHELF = _Shelf()


def shelve(*names: str) -> None:
    """From now on, an import of these modules, or of any below them, reads no file.

    They must be pure Python, and must import only what is loaded or shelved too.
    """
    for name in names:
        if name not in sys.modules and name not in _SHELF.modules:
            _pack(name, importlib.util.find_spec(name))
    if _SHELF not in sys.meta_path:
        sys.meta_path.insert(0, _SHELF)


def _pack(name: str, spec: ModuleSpec | None) -> None:
    if spec is None:
        raise ModuleNotFoundError(name)
    code = marshal.dumps(cast(InspectLoader, spec.loader).get_code(name))
    below = spec.submodule_search_locations
    _SHELF.modules[name] = _Packed(zlib.compress(code, 1), below is not None)
    for finder, inner, _ in pkgutil.iter_modules(below or [], f"{name}."):
        _pack(inner, finder.find_spec(inner, None))
