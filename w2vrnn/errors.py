"""What can go wrong that a user can put right. Each message gives the cause and the remedy.

Messages name settings as Python does, in backticks: `max_vocab`, `loss='ns'`. The command line turns those into flags.
"""

import importlib
import signal
from types import ModuleType


class W2vrnnError(Exception):
    """Bad input, or a run that cannot go on."""


class SettingsError(W2vrnnError, ValueError):
    """A setting out of range, or settings that conflict."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM ended the work; the message says what was kept."""

    def __init__(self, message: str = "Stopped.", signal_number: int = signal.SIGINT) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def exit_code(error: BaseException) -> int:
    if isinstance(error, KeyboardInterrupt):
        return 128 + int(getattr(error, "signal_number", signal.SIGINT))
    return 2 if isinstance(error, SettingsError) else 1


def import_extra(module: str, purpose: str, install: str | None = None) -> ModuleType:
    """Imports an optional dependency, or says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise W2vrnnError(f"{purpose} needs {package}. Install it with: pip install {install or package}") from error
