"""The errors that users are meant to see. Any other exception is a fault of ours."""

from difftest.wording import printable

INTERNAL_ERROR = 70  # the exit status of such a fault


class DifftestError(Exception):
    """The message names the cause, and is shown without a traceback.

    Each argument is one line of it, so that a newline in a user's text can be told from ours.
    """

    exit_status: int

    def __str__(self) -> str:
        return "\n".join(printable(str(line)) for line in self.args)


class BadInputError(DifftestError):
    """A file or an argument is malformed, missing or past a stated limit."""

    exit_status = 2

    def at(self, place: str) -> "BadInputError":
        return BadInputError(f"{place}: {self.args[0]}", *self.args[1:])


class UnsupportedError(DifftestError):
    """An instruction, modifier, mode or format that we would have to guess at."""

    exit_status = 3

    def __init__(self, message: str, pc: int | None = None) -> None:
        super().__init__(message)
        self.pc = pc
