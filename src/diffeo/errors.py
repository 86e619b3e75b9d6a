"""The errors diffeo raises. Each names the argument or file, what was found, and what to do."""


class DiffeoError(Exception):
    """The base of every error that diffeo raises on purpose."""


class InputError(DiffeoError, ValueError):
    """An argument, or the content of a file, cannot be used."""


class LimitError(InputError):
    """The input is past one of the limits in `diffeo.limits`."""


class FileError(DiffeoError, OSError):
    """A file cannot be opened or written."""


class MissingExtraError(DiffeoError, ImportError):
    """A feature needs an optional dependency that is not installed."""


class DerivativeError(DiffeoError, RuntimeError):
    """A kind of derivative was asked of a layer that does not have it."""
