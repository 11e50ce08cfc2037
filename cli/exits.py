"""How a client command ends. The codes are a promise to scripts, listed in docs/cli.md."""

from enum import IntEnum


class Exit(IntEnum):
    FAILED = 1
    INVALID = 2
    NOT_FOUND = 3
    WRONG_STATE = 4
    NOT_ALLOWED = 5
    UNREACHABLE = 6
    TIMED_OUT = 7


class Failure(Exception):
    """Ends the command with this message. `field` names the input at fault."""

    def __init__(self, message: str, code: Exit = Exit.INVALID, field: str | None = None) -> None:
        super().__init__(message)
        self.message, self.code, self.field = message, code, field

    def __str__(self) -> str:
        return f"{self.field}: {self.message}" if self.field and self.field not in self.message else self.message


def exit_for(status: int) -> Exit:
    """For an HTTP status that is not a success."""
    known = {401: Exit.NOT_ALLOWED, 403: Exit.NOT_ALLOWED, 429: Exit.NOT_ALLOWED, 404: Exit.NOT_FOUND}
    known |= {409: Exit.WRONG_STATE, 502: Exit.UNREACHABLE, 503: Exit.UNREACHABLE, 504: Exit.UNREACHABLE}
    return known.get(status, Exit.INVALID if 400 <= status < 500 else Exit.FAILED)
