"""The entry point: finds the command, and turns what happens into an exit status."""

import io
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from cyclopts import App, CycloptsError, Parameter

from difftest.cli.examples import epilogue
from difftest.errors import INTERNAL_ERROR, BadInputError, DifftestError
from difftest.files import NO_ROOM
from difftest.wording import printable

# A command's module is imported only when it runs. It returns its exit status, or None for 0.
COMMANDS = {
    "app": "Run a HIP or OpenCL program on an emulated GPU, and check its kernels.",
    "run": "Emulate a workload and check its outputs.",
    "compare": "Find the first divergence of two traces.",
    "bisect": "Find where a workload first diverges from another side.",
    "why": "Show the store that wrote an element, and the instructions behind it.",
    "capture": "Record a window of one wave on an executor.",
    "replay": "Replay TensileLite kernels against a numpy reference.",
    "check": "Run many workloads.",
    "reduce": "Shrink a workload while it still fails in the same way.",
    "init": "Write a manifest from a kernel's metadata.",
    "show": "Page through a trace.",
    "info": "Describe a code object, manifest, library or trace.",
    "disasm": "List a code object's instructions.",
    "faults": "List the fault models.",
}


def _version() -> str:
    from importlib.metadata import version

    return version("amdgpu-difftest")


def _application(words: Sequence[str]) -> App:
    app = App(
        name="difftest",
        help="Emulates AMD GPU kernels and names the first divergent instruction, lane or address.",
        version=_version,
        default_parameter=Parameter(negative=(), show_default=False),
        result_action="return_value",
    )
    if not (words and words[0] in COMMANDS):  # it is slow to import
        app.register_install_completion_command(add_to_startup=False)
    for place, (name, summary) in enumerate(COMMANDS.items()):
        app.command(
            f"difftest.cli.{name}:{name}", name=name, help=summary, help_epilogue=epilogue(name), sort_key=place
        )
    return app


@contextmanager
def _unwinding_on_termination() -> Iterator[None]:
    """CI cancels a job with SIGTERM, which must not leave executors running or temporary traces behind."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def main(arguments: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the locale lacks must not cost the verdict
    try:
        with _unwinding_on_termination():
            status = _application(words)(words, exit_on_error=False)
        sys.stdout.flush()
    except CycloptsError:
        return BadInputError.exit_status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except DifftestError as error:
        return _complain(str(error), error.exit_status)
    except BrokenPipeError:
        # Python flushes once more at exit, which must not fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except OSError as error:
        remedy = "; make room, or write elsewhere (TMPDIR moves temporary files)" * (error.errno in NO_ROOM)
        cause = f"{error.filename}: {os.strerror(error.errno)}" if error.filename and error.errno else str(error)
        return _complain(printable(cause) + remedy, BadInputError.exit_status)
    except UnicodeEncodeError as error:
        text = error.object[max(error.start - 40, 0) : error.end + 40]
        return _complain(
            f"{text!a} holds a name that is not {error.encoding}; rename that file or folder", BadInputError.exit_status
        )
    except MemoryError:
        return _complain("there is not enough memory for this input", BadInputError.exit_status)
    except Exception:
        traceback.print_exc()
        return _complain("this is a fault in difftest, not a verdict on your input", INTERNAL_ERROR)
    return int(status or 0)


def _complain(message: str, status: int) -> int:
    print("error:", message, file=sys.stderr)
    return status
