"""Ctrl-C inside a SAT solver."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import pysolvers


@contextmanager
def interruptible() -> Iterator[None]:
    """pysat's solvers catch Ctrl-C, and raise an error of their own instead."""
    try:
        yield
    except pysolvers.error as error:
        # They jump out of their handler, which leaves it installed and the signal blocked.
        signal.signal(signal.SIGINT, signal.getsignal(signal.SIGINT))
        if sys.platform != "win32":
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
        raise KeyboardInterrupt from error
