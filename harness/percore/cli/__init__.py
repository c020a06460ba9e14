"""The command line: parse, call the API, print. Heavy imports wait until a command runs."""

from __future__ import annotations

import gc
import os
import signal
import sys
import traceback
from typing import NoReturn

from percore import text
from percore.errors import BAD_USAGE, BUG, INTERRUPTED, UsageError


def main() -> NoReturn:
    """Run the command line, and turn each kind of failure into its exit status."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        if sys.platform != "linux":
            raise UsageError("percore needs Linux, whose CPU pinning it relies on")
        from percore.cli.app import app

        app(prog_name="percore")
        sys.exit(0)
    except UsageError as error:
        print(f"percore: error: {text.printable(str(error))}", file=sys.stderr)
        sys.exit(BAD_USAGE)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)
    except Exception:
        traceback.print_exc()
        print("percore: this is a bug in percore; please report the lines above", file=sys.stderr)
        sys.exit(BUG)
    finally:
        gc.freeze()  # Otherwise exiting searches all that was imported for cycles.
