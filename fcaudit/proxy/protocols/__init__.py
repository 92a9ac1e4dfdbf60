"""Providers' HTTP protocols. They are pure: no Django, and no I/O.

A module of this package that defines `PROTOCOL` is a protocol. Nothing else needs to list it.
"""

import importlib
import pkgutil
from functools import cache

from fcaudit.proxy.protocols.base import Protocol


@cache
def known() -> tuple[Protocol, ...]:
    modules = (importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__))
    return tuple(module.PROTOCOL for module in modules if hasattr(module, "PROTOCOL"))
