"""A stream on its way from the provider's thread to the agent."""

import asyncio
from collections import deque
from typing import Any

from starlette.types import Send

EVENT_STREAM = "text/event-stream"


class StreamSender:
    """Keeps an answer's ending until it is on record, lest the agent's next request overtake it."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[bytes] = deque()
        self._stirred = asyncio.Event()
        self.begun = False
        self.ending = bytearray()

    def add(self, events: bytes, ending: bool) -> None:
        """From any one thread. Events that arrive together wake the loop once, and leave in one write."""
        if ending:
            self.ending += events
            return
        self._waiting.append(events)
        if len(self._waiting) == 1:
            self._loop.call_soon_threadsafe(self._stirred.set)

    async def send_until(self, work: asyncio.Future[Any]) -> None:
        work.add_done_callback(lambda _: self._stirred.set())
        while self._waiting or not work.done():
            if self._waiting:
                await self._write(
                    b"".join(self._waiting.popleft() for _ in range(len(self._waiting))), more=True
                )
            else:
                await self._stirred.wait()
                self._stirred.clear()

    async def finish(self) -> None:
        await self._write(bytes(self.ending), more=False)

    async def _write(self, events: bytes, *, more: bool) -> None:
        if not self.begun:
            self.begun = True
            headers = [(b"content-type", EVENT_STREAM.encode()), (b"cache-control", b"no-cache")]
            await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        await self._send({"type": "http.response.body", "body": events, "more_body": more})
