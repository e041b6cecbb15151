"""The heavy libraries are extras. A command that lacks one says how to install it."""

from __future__ import annotations

import importlib
import sys
from types import ModuleType

from pmcd.errors import Error


def require(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise Error(
            f"this needs {error.name or module}; in pmcd's checkout, run: "
            f'{sys.executable} -m pip install ".[{extra}]"'
        ) from None
