"""Running a converter's Python file, with the helper modules beside it.

Each file runs in a package of its own, so that two folders may both have a `_helpers.py`, and a
converter called `json.py` hides nothing. `sys.path` is left alone.
"""

import builtins
import sys
import uuid
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from convsvc.plugins.files import note_read

PACKAGE_PREFIX = "_convsvc_converter_"


def run_file(path: Path) -> ModuleType:
    """Run the file afresh, helpers included, and return its module."""
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    package = ModuleType(PACKAGE_PREFIX + uuid.uuid4().hex)
    package.__path__ = [str(path.parent)]
    sys.modules[package.__name__] = package
    # Drop Python's cached listing of the folder, which may lack a new helper.
    sys.path_importer_cache.pop(str(path.parent), None)

    name = f"{package.__name__}.{path.stem.replace('.', '_')}"
    loader = _ModuleLoader(name, str(path))
    spec = ModuleSpec(name, loader, origin=str(path))
    spec.has_location = True
    module = sys.modules[name] = module_from_spec(spec)
    loader.exec_module(module)
    return module


def helpers_of(module: ModuleType) -> list[ModuleType]:
    package = sys.modules[module.__name__.partition(".")[0]]
    imported = [value for value in vars(package).values() if isinstance(value, ModuleType)]
    return [helper for helper in imported if helper is not module]


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith(PACKAGE_PREFIX) else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _ModuleLoader(name, spec.loader.path)
        return spec


class _ModuleLoader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        note_read(Path(self.path))
        # Bypass __pycache__, which litters the folder and misses a second edit within one second.
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = {**vars(builtins), "__import__": self._import}
        super().exec_module(module)

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        """Import as usual, and look beside the converter for what is not installed."""
        first, package = name.partition(".")[0], self.name.partition(".")[0]
        if level or first in sys.modules or find_spec(first) or not find_spec(f"{package}.{first}"):
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{package}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{package}.{first}"]
