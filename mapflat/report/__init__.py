"""The HTML report: what it says, and the page that shows it.

`mapflat.report` is also a public function. Python binds that name to this package whenever one of
its modules is imported, so the package itself takes the call and passes it on.
"""

import importlib
import sys
from types import ModuleType
from typing import Any


class _CallableReportPackage(ModuleType):
    def __call__(
        self, source: Any, dest: Any, config: Any = None, *, select: Any = (), out: Any = None
    ) -> Any:
        """Write the page to `out`, by default DEST/_mapflat/report.html, and give its place."""
        operation = importlib.import_module("mapflat.operations.report")
        return operation.report(source, dest, config, select=select, out=out)


sys.modules[__name__].__class__ = _CallableReportPackage
