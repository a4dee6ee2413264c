"""Flattening and its inverse: vectors in, vectors out, no I/O.

`mapflat.flatten` is also a public function. Python binds that name to this package whenever one of
its modules is imported, so the package itself takes the call and passes it on.
"""

import importlib
import sys
from types import ModuleType
from typing import Any


class _FlattenPackage(ModuleType):
    def __call__(self, table: Any, config: Any = None, *, dataset: str = "") -> Any:
        """The flat columns that a migration would make of an Arrow table or a data frame."""
        operation = importlib.import_module("mapflat.operations.in_memory")
        return operation.flatten(table, config, dataset=dataset)


sys.modules[__name__].__class__ = _FlattenPackage
