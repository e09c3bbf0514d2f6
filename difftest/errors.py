"""The errors that users are meant to see. Any other exception is a fault of ours."""

INTERNAL_ERROR = 70  # the exit status of such a fault


class DifftestError(Exception):
    """The message names the cause, and is shown without a traceback."""

    exit_status: int


class BadInputError(DifftestError):
    """A file or an argument is malformed, missing or past a stated limit."""

    exit_status = 2


class UnsupportedError(DifftestError):
    """An instruction, modifier, mode or format that we would have to guess at."""

    exit_status = 3

    def __init__(self, message: str, pc: int | None = None) -> None:
        super().__init__(message)
        self.pc = pc
