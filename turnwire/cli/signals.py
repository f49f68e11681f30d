"""The signals that ask a command to stop, on any platform."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def on_stop_signals(handler: Callable[[int], object]) -> Iterator[None]:
    """Call `handler(number)` for each stop signal in the block. It interrupts the main thread, as any handler does."""
    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]
    earlier = {
        number: signal.signal(number, lambda number, _: handler(number))
        for number in numbers
        if signal.getsignal(number) is not signal.SIG_IGN  # As under nohup.
    }
    try:
        yield
    finally:
        for number, restored in earlier.items():
            signal.signal(number, restored)
