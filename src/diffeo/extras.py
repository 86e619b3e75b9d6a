"""Optional dependencies."""

from importlib import import_module
from typing import Any

from diffeo.errors import MissingExtraError


def require(module: str, extra: str) -> Any:
    """Import `module`, or say which extra installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"This needs {module}, which could not be imported ({error}). "
            f"Install diffeo's '{extra}' extra: pip install '.[{extra}]' in its source folder."
        ) from error
