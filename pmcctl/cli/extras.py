"""The heavy libraries are extras. A command that lacks one says how to install it."""

from __future__ import annotations

import importlib
import sys
from types import ModuleType

from pmcd.errors import Error

_INSTALLED = "/opt/pmcd/"


def require(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        install = f"{sys.executable} -m pip install {package}"
        if sys.prefix.startswith(_INSTALLED):
            install = "sudo deploy/install --extras all, in pmcd's checkout"
        raise Error(
            f"this needs {error.name or package}, of the extra [{extra}]: {install}"
        ) from None
