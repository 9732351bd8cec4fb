"""Waiting on the event loop for a condition, without polling."""

import asyncio
from collections.abc import Callable
from contextlib import suppress


class Signal:
    def __init__(self) -> None:
        self._event = asyncio.Event()
        self._closed = False

    def notify(self) -> None:
        """Have every waiter look at its condition again."""
        self._event.set()
        self._event.clear()

    def close(self) -> None:
        """End every wait, now and from now on."""
        self._closed = True
        self.notify()

    async def wait(self, condition: Callable[[], object], seconds: float | None = None) -> None:
        """Return when the condition holds or the time is up."""
        if condition():
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not (self._closed or condition()):
                    await self._event.wait()
