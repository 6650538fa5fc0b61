"""One root error, and a `kind` for each cause.

The message of an `EdridError` is written for the caller and is shown to them. The text of any other
exception never leaves the daemon.
"""


class EdridError(Exception):
    """Raise a subclass from a handler to choose the caller's error. `kind` names a narrower cause."""

    kind = "internal"

    def __init__(self, message: str, *, kind: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        if kind is not None:
            self.kind = kind


class ConfigError(EdridError):
    """The config, or code that it names, cannot be served."""

    kind = "config"


class UsageError(EdridError, RuntimeError):
    """Application code used edrid in a way that cannot work."""

    kind = "usage"


class Exited(EdridError):
    """Application code raised `SystemExit` or `KeyboardInterrupt`, which would have stopped the daemon."""

    kind = "exited"

    def __init__(self, message: str = "The application's code tried to exit the process.") -> None:
        super().__init__(message)


class NoHandler(EdridError, LookupError):
    kind = "no-handler"


class BadRequest(EdridError):
    kind = "unreadable"


class Unauthorized(EdridError):
    kind = "unauthorized"


class Forbidden(EdridError):
    kind = "forbidden"


class NotFound(EdridError):
    kind = "not-found"


class MethodNotAllowed(EdridError):
    kind = "method-not-allowed"


class Conflict(EdridError):
    kind = "conflict"


class TooLarge(EdridError):
    kind = "too-large"


class Invalid(EdridError):
    kind = "invalid"


class Overloaded(EdridError):
    kind = "overloaded"


class Unavailable(EdridError):
    kind = "unavailable"


class TimedOut(EdridError, TimeoutError):
    kind = "timeout"
