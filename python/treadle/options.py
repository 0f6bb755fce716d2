"""`Options`, under the module name that loopy gives it."""

from ._settings import Options

__all__ = ["Options"]
