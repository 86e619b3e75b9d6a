"""The command line. It reads files, calls a task and writes the results; it holds no mathematics."""

import atexit
import gc
import io
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from diffeo import __version__
from diffeo.cli.display import messages
from diffeo.errors import DiffeoError

# Each command's module. Commands import their tasks only when they run, so that help comes at once.
_COMMANDS = {
    "Find warps": {"demo": "atlas", "atlas": "atlas", "register": "pairs", "edit": "editing"},
    "Use a result": {
        "apply": "warps",
        "export": "warps",
        "jacobian": "warps",
        "momenta": "momenta",
        "encode": "populations",
        "sample": "populations",
        "animate": "warps",
        "info": "info",
    },
    "Statistics": {
        "compare": "populations",
        "posterior": "pairs",
        "monotone": "curves",
        "distribution": "curves",
        "augment": "augmentation",
    },
}


class _Terminated(KeyboardInterrupt):
    """SIGTERM, which unwinds as Ctrl-C does."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status: 1 for bad input, and 2 for bad usage."""
    from cyclopts import CycloptsError, MissingArgumentError

    # Python's last search for garbage, among all of Numba's objects, would take a quarter of a short command.
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Redirected output on Windows lacks most letters.
    try:
        with _stopping_on_sigterm(), messages():
            _app()(arguments)
    except MissingArgumentError as error:
        return _failed(f"{error.argument.name if error.argument else 'A value'} is missing. See --help.", 2)
    except CycloptsError as error:
        return _failed(f"{error} See --help.", 2)
    except (DiffeoError, OSError) as error:
        return _failed(str(error), 1)
    except MemoryError:
        return _failed("There is not enough memory. Use smaller data, or a larger --scale.", 1)
    except KeyboardInterrupt as stop:
        number = signal.SIGTERM if isinstance(stop, _Terminated) else signal.SIGINT
        return _failed(" ".join(["Stopped.", *getattr(stop, "__notes__", [])]), 128 + number)
    return 0


def _app() -> Any:
    from importlib import import_module

    from cyclopts import App, Group, Parameter

    app = App(
        name="diffeo",
        help="Warps that never fold: registration, atlases and statistics for signals, images and shapes.",
        help_format="plaintext",
        version=__version__,
        default_parameter=Parameter(negative=()),
        result_action="return_value",
        print_error=False,
        exit_on_error=False,
        suppress_keyboard_interrupt=False,
    )
    for title, commands in _COMMANDS.items():
        group = Group.create_ordered(title)
        for position, (name, module) in enumerate(commands.items()):
            app.command(getattr(import_module(f"{__name__}.{module}"), name), group=group, sort_key=position)
    return app


@contextmanager
def _stopping_on_sigterm() -> Iterator[None]:
    def stop(number: int, frame: Any) -> None:
        raise _Terminated

    usual = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, usual)


def _failed(message: str, status: int) -> int:
    print(f"diffeo: {message}", file=sys.stderr)
    return status
