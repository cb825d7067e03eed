"""Every failure that a user can cause, and the one kind that a user cannot."""


class Error(Exception):
    """The base of all of Pliant's errors. `hint` says what to do about it."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}; {self.hint}" if self.hint else self.message


class ModelError(Error):
    """The model cannot be read, or breaks the rules of ONNX."""


class UnsupportedError(ModelError):
    """The model is valid, but uses something that Pliant does not implement."""


class InputError(Error):
    """An input is missing or unknown, or has the wrong type or shape."""


class RunError(Error):
    """A run stopped: a bad index, sizes that do not fit together, a limit reached."""


class FileError(Error):
    """A file cannot be read or written, or is damaged."""


class TargetError(Error):
    """A target or device is unknown, missing, or cannot run the executable."""


class ScheduleError(Error):
    """A scheduling step was refused, or a schedule function failed."""


class InternalError(Exception):
    """A fault in Pliant itself. It is no `Error`, so that nothing takes it for bad input."""


def escaped(text: str) -> str:
    """For a check's message, in which braces quote sizes."""
    return text.replace("{", "{{").replace("}", "}}")
